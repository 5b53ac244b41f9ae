#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <braid/embed/grid.h>

namespace braid {

/// Two contiguous buffers of the program's on the grid's device, which stay in place while the optimizer lives.
struct TrainedTensor {
  std::string name;
  Tensor weights;   ///< fp32 or bf16, as all others. One row is a vector, which does not decay.
  Tensor gradient;  ///< fp32 or bf16, in the same shape. It is only read.
  /// Another part of the model, along some other axis, has the same tensor and gradient, and counts and saves it.
  bool copy = false;
};

/// Tensors that travel together, such as one layer's.
using Bucket = std::vector<TrainedTensor>;

struct OptimizerOptions {
  int zero = 1;
  OptimizerKind name = OptimizerKind::adamw;
  std::array<double, 2> betas{0.9, 0.95};
  double eps = 1e-8;
  double momentum = 0.9;
  double weight_decay = 0.1;
  double clip_norm = 1.0;              ///< 0 for none.
  std::string_view axis = axis::data;  ///< Of the replicas. Along other axes, ranks hold other parts of the model.
};

/// Data parallelism and ZeRO for a program that has its own model, as docs/optimizer.md describes.
///
/// All methods that are not const are collective. On the CPU, each is done with the program's buffers when it returns.
/// On a GPU it reads and writes them on Grid::cuda_stream(). A call that is refused changes nothing. After a CommError
/// or DeviceError, the optimizer can only be destroyed.
class ShardedOptimizer {
 public:
  struct Step {
    double grad_norm;  ///< Of the whole model, before clipping.
    bool skipped;      ///< The norm was not finite, so no rank has changed anything.
  };

  /// Starts from the first replica's weights, which below ZeRO-3 it writes to all. The grid must outlive it.
  ShardedOptimizer(Grid& grid, std::vector<Bucket> buckets, const OptimizerOptions& options = {});

  /// Adds what the gradient buffers hold to the step's sum over micro-batches and replicas. They are then free again.
  void accumulate();
  void accumulate(size_t bucket);
  /// Updates the weights by that sum, and starts a new one. Below ZeRO-3, it writes them to their buffers.
  /// Synchronises.
  Step step(double rate);

  /// Writes a bucket's weights to their buffers. Under ZeRO-3 nothing else does, so buckets may share those.
  void gather(size_t bucket);
  /// Starts the transfer for the next gather(), which then overlaps with the program's work. Touches no buffer.
  void prefetch(size_t bucket);
  /// Replaces a bucket's weights with what the first replica's buffers hold, and keeps the moments. Between steps only.
  void take_weights(size_t bucket);

  /// Writes the weights and moments to `folder`/checkpoints, where nothing is replaced, and returns the new folder.
  std::filesystem::path save(const std::filesystem::path& folder);
  /// Takes the newest state in such a folder, or one checkpoint, from any number of ranks. Between steps only.
  void load(const std::filesystem::path& folder);

  /// Skipped ones too.
  int64_t steps_done() const;
  /// What the optimizer keeps on this rank's device, and the most that it has used there.
  int64_t resident_bytes() const;
  int64_t peak_bytes() const;

 private:
  class State;
  struct Retire {
    void operator()(State* state) const;
  };
  State& state() const;

  std::unique_ptr<State, Retire> state_;
};

}  // namespace braid
