#include "kernels/cuda/blas.h"

#include <algorithm>
#include <bit>

#include "core/check.h"

namespace braid::cuda {
namespace {

constexpr uint64_t workspace_bytes = uint64_t{32} << 20;  // what Hopper's kernels ask for

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<DeviceError>("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status));
}

// Attributes are untyped bytes, so each value has exactly the type that the header gives for it.
template <class Setter, class Handle, class Attribute, class Value>
void set(Setter setter, Handle handle, Attribute attribute, const Value& value) {
  check_blas(setter(handle, attribute, static_cast<const void*>(&value), sizeof(Value)), "set an attribute");
}

/// The largest power of two, up to 256, that divides the address and the byte strides.
uint32_t alignment_of(const void* data, uint64_t strides = 0) {
  return 1U << std::countr_zero(reinterpret_cast<uint64_t>(data) | strides | 256);
}

}  // namespace

Blas::Blas(cudaStream_t stream) : stream_(stream), workspace_(allocate_on_device(workspace_bytes)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "start");
  handle_.reset(handle);
}

bool Blas::rounds_once(std::initializer_list<Tensor> operands) {
  return std::ranges::all_of(operands, [](const Tensor& operand) {
    return operand.empty() ||
           alignment_of(operand.data, (operand.stride | operand.columns) * size_of(operand.dtype)) >= 16;
  });
}

// Read in column-major order, a row-major matrix is its own transpose.
Blas::Layout Blas::layout_of(const Operand& operand) {
  const Tensor& matrix = operand.matrix;
  return {.type = matrix.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F,
          .rows = matrix.columns,
          .columns = matrix.rows,
          .leading = matrix.stride,
          .batch_stride = operand.batch_stride,
          .operation = operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
          .alignment = alignment_of(matrix.data, (matrix.stride | operand.batch_stride) * size_of(matrix.dtype))};
}

Blas::LayoutOwner Blas::describe(const Layout& layout, int32_t batches) {
  cublasLtMatrixLayout_t handle = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&handle, layout.type, layout.rows, layout.columns, layout.leading),
             "describe a matrix");
  LayoutOwner owner(handle);
  set(cublasLtMatrixLayoutSetAttribute, handle, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
  set(cublasLtMatrixLayoutSetAttribute, handle, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  return owner;
}

Blas::Plan Blas::make_plan(const Problem& problem, const void* bias) const {
  Plan plan{nullptr,
            describe(problem.a, problem.batches),
            describe(problem.b, problem.batches),
            describe(problem.d, problem.batches),
            {}};
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");  // never TF32
  plan.operation.reset(operation);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t{problem.a.operation});
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t{problem.b.operation});
  if (bias) {
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "describe preferences");
  const Owner<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference_owner(preference);
  const auto prefer = [&](auto attribute, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // Partial sums of a split product stay in fp32, and are added in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.d.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const std::string action = fmt::format("find a kernel for a product of {} x {}", problem.d.columns, problem.d.rows);
  check_blas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.a.get(), plan.b.get(), plan.d.get(),
                                            plan.d.get(), preference, 1, &best, &found),
             action);
  check_blas(found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, action);
  plan.algorithm = best.algo;
  return plan;
}

// cuBLASLt promises nothing for a sum of no terms, so it is given one term that is zero.
Product Blas::with_zero_factors(Product product) {
  const Tensor& result = product.result.matrix;
  const DType dtype = product.left.matrix.dtype;
  const int64_t bytes = std::max(result.rows, result.columns) * size_of(dtype);
  std::byte* zeros = zeros_.reserve(bytes);
  check(cudaMemsetAsync(zeros, 0, bytes, stream_), "clear memory");
  product.left = {Tensor::matrix(zeros, dtype, result.rows, 1)};
  product.right = {Tensor::matrix(zeros, dtype, 1, result.columns)};
  return product;
}

// cuBLASLt computes resultᵀ = rightᵀ leftᵀ, so its A is our right factor.
void Blas::multiply(const Product& product) {
  const Tensor& result = product.result.matrix;
  if (result.empty()) return;
  if (product.left.matrix.empty()) return multiply(with_zero_factors(product));
  const void* bias = product.bias.empty() ? nullptr : product.bias.data;
  const void* addend = product.addend.empty() ? result.data : product.addend.data;

  Problem problem{layout_of(product.right), layout_of(product.left), layout_of(product.result),
                  static_cast<int32_t>(product.batches), bias ? alignment_of(bias) : 0};
  problem.d.alignment = std::min({problem.d.alignment, alignment_of(addend), alignment_of(bias)});
  auto entry = plans_.find(problem);
  if (entry == plans_.end()) entry = plans_.emplace(problem, make_plan(problem, bias)).first;
  const Plan& plan = entry->second;

  if (bias) set(cublasLtMatmulDescSetAttribute, plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  const float beta = product.addend.empty() ? 0 : 1;
  check_blas(cublasLtMatmul(handle_.get(), plan.operation.get(), &product.scale, product.right.matrix.data,
                            plan.a.get(), product.left.matrix.data, plan.b.get(), &beta, addend, plan.d.get(),
                            result.data, plan.d.get(), &plan.algorithm, workspace_.get(), workspace_bytes, stream_),
             "multiply");
}

}  // namespace braid::cuda
