#include "braid/engine/feeder.h"

#include <algorithm>

namespace braid {

Feeder::Feeder(Device& device, Arena& arena, BatchShape shape, int replica, int64_t most_samples)
    : stream_(device.compute()),
      shape_(shape),
      replica_(replica),
      ids_(arena.allocate(Category::buffers, DType::i32, 1 + 2 * int64_t{shape.micro_batches(most_samples)},
                          shape.micro_batch * shape.length)),
      pinned_(device.allocate_pinned(ids_.bytes())) {}

std::vector<MicroBatch> Feeder::load(const Dataset& dataset, Range samples) {
  const int64_t count = shape_.micro_batches(samples.size());
  const Tensor on_device = ids_.slice_rows({0, 1 + 2 * count});
  const Tensor on_host = Tensor::matrix(pinned_.get(), DType::i32, on_device.rows, on_device.columns);
  const auto device_row = [&](int64_t row) { return on_device.slice_rows({row, row + 1}); };
  const auto host_sample = [&](int64_t row, int64_t index) {
    return std::span(on_host.row<int32_t>(row) + index * shape_.length, shape_.length);
  };

  for (int64_t token = 0; token < on_host.columns; ++token) {
    on_host.row<int32_t>(0)[token] = static_cast<int32_t>(token % shape_.length);
  }
  std::vector<MicroBatch> batches;
  for (int64_t batch = 0; batch < count; ++batch) {
    const int64_t inputs = 1 + 2 * batch;
    const int64_t targets = inputs + 1;
    const int64_t first = samples.begin + (batch * shape_.replicas + replica_) * shape_.micro_batch;
    for (int64_t i = 0; i < shape_.micro_batch; ++i) {
      if (samples.contains(first + i)) {
        dataset.read(first + i, host_sample(inputs, i), host_sample(targets, i));
      } else {
        std::ranges::fill(host_sample(inputs, i), 0);
        std::ranges::fill(host_sample(targets, i), masked_target);
      }
    }
    batches.push_back({shape_.micro_batch, shape_.length, device_row(inputs), device_row(targets), device_row(0),
                       first - samples.begin});
  }
  stream_.upload(on_device, pinned_.get());
  return batches;
}

}  // namespace braid
