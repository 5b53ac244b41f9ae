#pragma once

#include <braid/embed/sharded_optimizer.h>

namespace braid::test {

/// A program with odd and tiny tensors in its own buffers and made-up gradients, beside torch's update rules in fp64.
/// From ZeRO-2 on its buckets share one gradient buffer, and under ZeRO-3 one for weights.
class OptimizerRig {
 public:
  static constexpr int contributions = 6;  ///< To each step, dealt out to the replicas as micro-batches.

  OptimizerRig(Grid& grid, const OptimizerOptions& options, DType dtype = DType::f32);

  /// Steps both, and expects the same norm and weights. With `spoiled`, one gradient on the last rank is infinite.
  void step(bool spoiled = false);
  /// Only the reference, to catch up with a loaded state.
  double step_reference();
  void expect_weights();

  ShardedOptimizer& optimizer() { return *optimizer_; }

 private:
  struct Reference {
    std::vector<double> weights, first, second;
  };

  std::vector<float> gradient(const TrainedTensor& tensor, int contribution) const;
  void write(Tensor to, const std::vector<float>& values);
  std::vector<float> read(Tensor from);

  Grid& grid_;
  OptimizerOptions options_;
  std::vector<Memory> memory_;
  std::vector<Bucket> buckets_;
  std::map<std::string, Reference> references_;
  int updates_ = 0;
  std::optional<ShardedOptimizer> optimizer_;
};

}  // namespace braid::test
