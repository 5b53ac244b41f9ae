#pragma once

#include <span>

#include <braid/core/placement.h>
#include <braid/embed/sharded_optimizer.h>

namespace braid {

// What a program hands to a ShardedOptimizer, checked and put in the library's terms.

GlobalTensor global_tensor_of(const TrainedTensor& tensor);

/// Throws a Bug if two buckets' buffers of this kind overlap. `remedy` ends the message.
void require_apart(std::span<const Bucket> buckets, Tensor TrainedTensor::* buffer, std::string_view remedy);

/// Collective. Returns the tensors of all parts of the model, each once. If anything is wrong with one rank's
/// arguments, or they do not fit the others', all ranks throw.
std::vector<GlobalTensor> take_inventory(Grid& grid, std::span<const Bucket> buckets, const OptimizerOptions& options);

/// Collective. Runs `check`, and throws an `E` with the first message on all ranks if it throws one on any.
template <class E, class Check>
void check_together(const World& world, std::string_view purpose, const Check& check) {
  std::string own;
  try {
    check();
  } catch (const E& error) {
    own = error.what();
  }
  for (const std::string& message : world.all_gather(purpose, own)) {
    if (!message.empty()) throw E(message);
  }
}

}  // namespace braid
