// What the CPU device promises beyond the operator suite.

#include <filesystem>

#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include "braid/core/error.h"
#include "braid/kernels/cpu/device.h"
#include "kernels/bench.h"
#include "support/errors.h"

namespace braid::test {
namespace {

TEST(CpuDevice, DescribesItself) {
  const auto device = cpu::make_device({.threads = 2});
  EXPECT_TRUE(contains(device->description(), {"cpu (", "2 threads"}));
  EXPECT_TRUE(device->traits().host_addressable);
}

TEST(CpuDevice, RefusesImpossibleRequests) {
  EXPECT_TRUE(throws<ConfigError>([] { cpu::make_device({.threads = 0}); }, {"at least 1 thread"}));
  const auto device = cpu::make_device();
  EXPECT_TRUE(throws<DeviceError>([&] { device->allocate(int64_t{1} << 60); }, {"refused", "iB of memory"}));

  int32_t ids[4] = {};
  const Tensor tensor = Tensor::vector(ids, DType::i32, 2);
  device->operators().gelu(tensor, Tensor::vector(ids + 2, DType::i32, 2));
  EXPECT_TRUE(throws<Bug>([&] { device->compute().synchronize(); }, {"int32"}));
}

TEST(CpuDevice, UntouchedMemoryIsNotResident) {
  constexpr int64_t bytes = 64 << 20;
  const auto device = cpu::make_device();
  const Memory memory = device->allocate(bytes);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % Device::alignment, 0U);
  std::vector<unsigned char> pages(bytes / getpagesize());
  ASSERT_EQ(mincore(memory.get(), bytes, pages.data()), 0);
  EXPECT_TRUE(std::ranges::none_of(pages, [](unsigned char page) { return page & 1; }));
}

TEST(CpuDevice, LateModePoisonsFreshAndDiscardedMemory) {
  const auto device = cpu::make_device({.late_seed = 1});
  Memory memory = device->allocate(16);
  const Tensor tensor = Tensor::vector(memory.get(), DType::f32, 4);
  const float* values = tensor.row<float>();
  EXPECT_TRUE(std::isnan(values[0]) && std::isnan(values[3]));

  device->operators().zero(tensor);
  device->discard(memory.get(), 8);
  device->operators().zero(tensor.slice({0, 1}));
  device->compute().synchronize();
  EXPECT_EQ(values[0], 0);
  EXPECT_TRUE(std::isnan(values[1]));
  EXPECT_EQ(values[2], 0);

  device->discard(memory.get(), 16);
  memory.reset();  // as an arena does at its end, with the fill still queued
  device->compute().synchronize();
}

/// Runs every kernel of our own that shares its work, at sizes where it does.
std::vector<Matrix> shared_results(int threads) {
  Bench bench;
  bench.open(cpu::make_device({.threads = threads}), DType::f32);
  Operators& operators = bench.operators();
  const AttentionShape shape{1, 211, 6, 3, 22};
  const int64_t tokens = shape.tokens();
  const int64_t width = shape.values().end;
  std::vector<Tensor> results;
  const auto result = [&](int64_t rows, int64_t columns) {
    return results.emplace_back(bench.put(bench.random(rows, columns)));
  };
  const Tensor x = bench.put(bench.random(tokens, width));
  const Tensor dy = bench.put(bench.random(tokens, width));
  const Tensor ids = bench.put(bench.random_ids(tokens, {0, 9}), DType::i32);

  const AttentionTensors tensors{x, result(tokens, shape.queries().size()), result(shape.heads, tokens)};
  operators.attention(tensors, shape);
  operators.attention_gradient(result(tokens, width), tensors.output, tensors, shape);
  const NormWeights weights{NormKind::layer, x.slice_rows({0, 1}), x.slice_rows({1, 2}), 1e-5F};
  const Tensor moments = result(tokens, 2);
  operators.norm(result(tokens, width), moments, x, weights);
  operators.norm_gradient({result(tokens, width), result(1, width), result(1, width)}, dy, {}, x, moments, weights);
  operators.gelu_gradient(result(tokens, width), dy, x);
  operators.embedding_gradient(result(9, width), ids, dy, 0);
  const Logits logits{result(tokens, width), ids};
  const Tensor statistics = result(tokens, 3);
  operators.softmax_statistics(statistics, logits);
  operators.cross_entropy(result(1, tokens), logits, statistics, 1);
  const Tensor total = results.emplace_back(bench.put(Matrix(1, 1), DType::f64));
  operators.add_squares(total, dy);
  operators.adamw({result(1, dy.count()), {}, dy.reshape(1, dy.count()), total, 1, 0.1F, 0.1F},
                  {result(1, dy.count()), bench.put(Matrix(1, dy.count(), 0.5)), 0.9, 0.95, 1e-8F});

  std::vector<Matrix> matrices;
  matrices.reserve(results.size());
  for (const Tensor& tensor : results) matrices.push_back(bench.get(tensor));
  return matrices;
}

bool same_bits(const Matrix& a, const Matrix& b) {
  return std::ranges::equal(a.values, b.values, {}, &Real::value, &Real::value);
}

TEST(CpuDevice, ThreadCountChangesNoBit) {
  const std::vector<Matrix> alone = shared_results(1);
  for (const int threads : {2, 3}) {
    const std::vector<Matrix> shared = shared_results(threads);
    for (size_t index = 0; index < alone.size(); ++index) {
      EXPECT_TRUE(same_bits(alone[index], shared[index])) << "result " << index << " on " << threads << " threads";
    }
  }
}

TEST(CpuDevice, TailsRoundAsBodiesDo) {
  Bench bench;
  bench.open(cpu::make_device(), DType::f32);
  const Tensor x = bench.put(bench.random(1, 256));
  const Tensor together = bench.output(1, 256);
  const Tensor singly = bench.output(1, 256);
  bench.operators().gelu_gradient(together, x, x);
  for (Range one{0, 1}; one.end <= 256; one = one.shifted(1)) {
    bench.operators().gelu_gradient(singly.slice(one), x.slice(one), x.slice(one));
  }
  EXPECT_TRUE(bench.equal(singly, bench.get(together)));
}

TEST(CpuDevice, OneThreadLeavesTheHostProgramAsItWas) {
  const auto running = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  const auto threads_before = running();
  const int setting = omp_get_max_threads();
  omp_set_num_threads(7);
  Bench bench;
  bench.open(cpu::make_device(), DType::f32);
  const Tensor x = bench.put(Matrix(256, 256, 1));
  const Tensor y = bench.output(256, 256);
  bench.operators().linear(y, x, x, {}, x);
  EXPECT_TRUE(bench.equal(y, Matrix(256, 256, 257)));

  EXPECT_LE(running(), threads_before);
  EXPECT_EQ(omp_get_max_threads(), 7);
  const volatile float smallest_normal = std::numeric_limits<float>::min();
  EXPECT_GT(smallest_normal / 2, 0);
  omp_set_num_threads(setting);
}

}  // namespace
}  // namespace braid::test
