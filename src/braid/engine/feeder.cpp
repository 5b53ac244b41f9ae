#include "braid/engine/feeder.h"

#include <algorithm>

namespace braid {

namespace {

constexpr int64_t rows_a_batch = 3;

}  // namespace

Feeder::Feeder(Device& device, Arena& arena, BatchShape shape, int replica, int64_t most_samples)
    : stream_(device.compute()),
      shape_(shape),
      replica_(replica),
      ids_(arena.allocate(Category::buffers, DType::i32, rows_a_batch * shape.micro_batches(most_samples),
                          shape.micro_batch * shape.length)),
      pinned_(device.allocate_pinned(ids_.bytes())) {}

std::vector<MicroBatch> Feeder::load(const Dataset& dataset, Range samples) {
  const int64_t count = shape_.micro_batches(samples.size());
  const Tensor on_device = ids_.slice_rows({0, rows_a_batch * count});
  const Tensor on_host = Tensor::matrix(pinned_.get(), DType::i32, on_device.rows, on_device.columns);
  const auto device_row = [&](int64_t row) { return on_device.slice_rows({row, row + 1}); };
  const auto host_sample = [&](int64_t row, int64_t index) {
    return std::span(on_host.row<int32_t>(row) + index * shape_.length, shape_.length);
  };

  std::vector<MicroBatch> batches;
  for (int64_t batch = 0; batch < count; ++batch) {
    const int64_t inputs = rows_a_batch * batch;
    const int64_t targets = inputs + 1;
    const int64_t positions = inputs + 2;
    const int64_t first = samples.begin + (batch * shape_.replicas + replica_) * shape_.micro_batch;
    for (int64_t i = 0; i < shape_.micro_batch; ++i) {
      if (samples.contains(first + i)) {
        dataset.read(first + i, host_sample(inputs, i), host_sample(targets, i));
        dataset.read_positions(first + i, host_sample(positions, i));
      } else {
        std::ranges::fill(host_sample(inputs, i), 0);
        std::ranges::fill(host_sample(targets, i), masked_target);
        std::iota(host_sample(positions, i).begin(), host_sample(positions, i).end(), 0);
      }
    }
    batches.push_back({.sequences = shape_.micro_batch,
                       .length = shape_.length,
                       .inputs = device_row(inputs),
                       .targets = device_row(targets),
                       .positions = device_row(positions),
                       .first_sample = first - samples.begin,
                       .documents = shape_.documents});
  }
  stream_.upload(on_device, pinned_.get());
  return batches;
}

}  // namespace braid
