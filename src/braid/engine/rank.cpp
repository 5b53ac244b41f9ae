#include "braid/engine/rank.h"

#include "braid/core/check.h"
#include "braid/core/text.h"
#include "braid/engine/backend.h"

namespace braid {
namespace {

Arena reserve(Device& device, const MemoryUsage& planned, int rank) {
  try {
    return {device, planned.extent_bytes};
  } catch (const DeviceError& error) {
    fail<DeviceError>(
        "rank {} needs {} ({}): {}. Activations shrink with train.micro_batch, and the rest with a higher "
        "parallel.zero, parallel.tensor or parallel.pipeline.",
        rank, format_bytes(planned.extent_bytes), describe(planned), error.what());
  }
}

WeightSource starting_weights(const Job& job) {
  if (!loads_weights(job.config.model)) {
    return random_weights(job.config.train.seed, job.config.train.threads.value_or(1));
  }
  return std::bind_front(&StoredModel::read, job.stored.get());
}

}  // namespace

Rank::Rank(const Job& job, const World& world, std::unique_ptr<Device> device)
    : device_(std::move(device)),
      planned_(Trainer::rehearse(job, world.rank(), device_->traits())),
      arena_(reserve(*device_, planned_, world.rank())),
      transport_(open_transport(*device_, world)),
      trainer_(job, world.rank(), *device_, arena_, *transport_),
      io_(*device_, trainer_.units()) {
  io_.load_weights(starting_weights(job));
}

}  // namespace braid
