#include "braid/kernels/meta/operators.h"

#include <span>

namespace braid::meta {
namespace {

class MetaOperators final : public Operators {
 public:
  explicit MetaOperators(MetaStream& stream) : stream_(stream) {}

  void run(const Kernel& kernel, const KernelArguments& arguments) override {
    note_all(kernel.name, arguments.tensors);
  }

  void zero(Tensor tensor) override { note("zero", {tensor}); }
  void convert(Tensor to, Tensor from, Write write) override { note("convert", {to, from, reread(to, write)}); }
  void add_sum(Tensor total, Tensor values) override { note("add_sum", {total, values}); }
  void add_squares(Tensor total, Tensor values) override { note("add_squares", {total, values}); }

  void to_fixed(Tensor to, Tensor from, Write write, float /*limit*/, Tensor /*faults*/) override {
    note("to_fixed", {to, from, reread(to, write)});
  }
  void add_fixed(Tensor to, Tensor from, Write write) override { note("add_fixed", {to, from, reread(to, write)}); }
  void from_fixed(Tensor to, Tensor from) override { note("from_fixed", {to, from}); }
  void add_fixed_squares(Tensor total, Tensor values) override { note("add_fixed_squares", {total, values}); }
  void round_squares(Tensor squared_norm, Tensor total, Tensor faults) override {
    note("round_squares", {squared_norm, total, faults});
  }

  void linear(Tensor y, Tensor x, Tensor weight, Tensor bias, Tensor residual) override {
    note("linear", {y, x, weight, bias, residual}, 2 * y.rows * weight.count());
  }
  void linear_input_gradient(Tensor dx, Tensor dy, Tensor weight) override {
    note("linear_input_gradient", {dx, dy, weight}, 2 * dy.rows * weight.count());
  }
  void linear_weight_gradient(Tensor dweight, Tensor dy, Tensor x, Write write) override {
    note("linear_weight_gradient", {dweight, dy, x, reread(dweight, write)}, 2 * dy.rows * dweight.count());
  }
  void bias_gradient(Tensor dbias, Tensor dy, Write write) override {
    note("bias_gradient", {dbias, dy, reread(dbias, write)});
  }

  // Only the table's rows that tokens name are touched, so y and dy stand in for it.
  void embedding(Tensor y, Tensor ids, Tensor /*table*/, int64_t /*first_id*/, Write write) override {
    note("embedding", {y, ids, y, reread(y, write)});
  }
  void embedding_gradient(Tensor /*dtable*/, Tensor ids, Tensor dy, int64_t /*first_id*/) override {
    const Tensor rows = Tensor::matrix(nullptr, DType::f32, dy.rows, dy.columns);
    note("embedding_gradient", {rows, rows, ids, dy});
  }

  void norm(Tensor y, Tensor statistics, Tensor x, const NormWeights& weights) override {
    note("norm", {y, statistics, x, weights.gain, weights.bias});
  }
  void norm_gradient(const NormGradients& gradients, Tensor dy, Tensor residual, Tensor x, Tensor statistics,
                     const NormWeights& weights) override {
    note("norm_gradient", {gradients.input, gradients.gain, gradients.bias, dy, residual, x, statistics, weights.gain});
  }

  void rotate(Tensor x, Tensor positions, Tensor /*table*/, bool /*inverse*/) override {
    note("rotate", {x, x, positions});
  }
  void attention(const AttentionTensors& tensors, const AttentionShape& shape) override {
    note("attention", {tensors.qkv, tensors.output, tensors.log_sum_exp}, 2 * causal_product(shape));
  }
  void attention_gradient(Tensor dqkv, Tensor doutput, const AttentionTensors& tensors,
                          const AttentionShape& shape) override {
    note("attention_gradient", {dqkv, doutput, tensors.qkv, tensors.output, tensors.log_sum_exp},
         5 * causal_product(shape));  // the scores are computed again
  }
  void cached_attention(Tensor output, Tensor cache, Tensor qkv, const AttentionShape& /*shape*/) override {
    note("cached_attention", {output, cache, qkv}, 4 * cache.rows * output.count());
  }
  std::string attention_method(const AttentionShape& /*shape*/, DType /*dtype*/) override { return "none"; }

  void swiglu(Tensor y, Tensor x) override { note("swiglu", {y, x}); }
  void swiglu_gradient(Tensor dx, Tensor dy, Tensor x) override { note("swiglu_gradient", {dx, dy, x}); }
  void gelu(Tensor y, Tensor x) override { note("gelu", {y, x}); }
  void gelu_gradient(Tensor dx, Tensor dy, Tensor x) override { note("gelu_gradient", {dx, dy, x}); }
  void dropout(Tensor y, Tensor x, Tensor residual, const Dropout& /*mask*/) override {
    note("dropout", {y, x, residual});
  }

  void softmax_statistics(Tensor statistics, const Logits& logits) override {
    note("softmax_statistics", {statistics, logits.values, logits.targets});
  }
  void cross_entropy(Tensor losses, const Logits& logits, Tensor statistics, float /*scale*/) override {
    note("cross_entropy", {losses, logits.values, logits.values, logits.targets, statistics});
  }

  void adamw(const Update& update, const AdamW& rule) override {
    note("adamw", {update.weights, update.weights, update.rounded, update.gradient, rule.first_moment,
                   rule.first_moment, rule.second_moment, rule.second_moment});
  }
  void sgd(const Update& update, Tensor velocity, float /*momentum*/) override {
    note("sgd", {update.weights, update.weights, update.rounded, update.gradient, velocity, velocity});
  }

 private:
  static Tensor reread(Tensor output, Write write) { return write == Write::add ? output : Tensor{}; }
  static int64_t causal_product(const AttentionShape& shape) {
    return shape.tokens() * shape.sequence * shape.heads * shape.head_size;
  }

  /// A tensor that is both read and written is listed twice.
  void note(std::string_view name, std::initializer_list<Tensor> traffic, int64_t flops = 0) {
    note_all(name, traffic, flops);
  }
  void note_all(std::string_view name, std::span<const Tensor> traffic, int64_t flops = 0) {
    int64_t bytes = 0;
    for (const Tensor& tensor : traffic) bytes += tensor.bytes();
    stream_.note({.kind = Record::Kind::compute, .name = name, .flops = flops, .bytes = bytes});
  }

  MetaStream& stream_;
};

}  // namespace

std::unique_ptr<Operators> make_operators(MetaStream& stream) { return std::make_unique<MetaOperators>(stream); }

}  // namespace braid::meta
