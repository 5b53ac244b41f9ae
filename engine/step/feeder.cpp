#include "engine/step/feeder.h"

#include <algorithm>

namespace braid {
namespace {

constexpr int64_t kinds_of_ids = 3;

}  // namespace

Feeder::Column::Column(Device& device, Arena& arena, DType dtype, int64_t rows, int64_t width) {
  if (width == 0) return;
  values = arena.allocate(Category::buffers, dtype, rows, width);
  pinned = device.allocate_pinned(values.bytes());
}

Feeder::Feeder(Device& device, Arena& arena, BatchShape shape, int replica, int64_t most_samples)
    : stream_(device.compute()),
      shape_(shape),
      replica_(replica),
      ids_(device, arena, DType::i32, kinds_of_ids * shape.micro_batches(most_samples) * shape.tokens(), 1),
      features_(device, arena, DType::f32, shape.micro_batches(most_samples) * shape.tokens(), shape.feature_width),
      labels_(device, arena, DType::f32, shape.micro_batches(most_samples) * shape.tokens(), shape.label_width) {}

std::vector<MicroBatch> Feeder::load(const Dataset& dataset, Range samples) {
  std::vector<MicroBatch> batches(shape_.micro_batches(samples.size()));
  for (int64_t index = 0; index < std::ssize(batches); ++index)
    batches[index] = load_micro_batch(dataset, samples, index);
  const Range tokens{0, std::ssize(batches) * shape_.tokens()};
  stream_.upload(ids_.on_device(tokens.scaled(kinds_of_ids)), ids_.pinned.get());
  for (const Column* floats : {&features_, &labels_}) {
    if (floats->pinned) stream_.upload(floats->on_device(tokens), floats->pinned.get());
  }
  return batches;
}

MicroBatch Feeder::load_micro_batch(const Dataset& dataset, Range samples, int64_t index) const {
  const int64_t first = samples.begin + (index * shape_.replicas + replica_) * shape_.micro_batch;
  const auto of_ids = [&](int kind, Range own) { return own.shifted((kinds_of_ids * index + kind) * shape_.tokens()); };
  const auto of_floats = [&](Range own) { return own.shifted(index * shape_.tokens()); };

  for (int64_t i = 0; i < shape_.micro_batch; ++i) {
    const Range tokens = Range{i, i + 1}.scaled(shape_.length);
    const Sample sample{ids_.on_host<int32_t>(of_ids(0, tokens)), ids_.on_host<int32_t>(of_ids(1, tokens)),
                        ids_.on_host<int32_t>(of_ids(2, tokens)), features_.on_host<float>(of_floats(tokens)),
                        labels_.on_host<float>(of_floats(tokens))};
    sample.clear();
    if (samples.contains(first + i)) {
      dataset.read(first + i, sample);
    } else {
      std::ranges::fill(sample.targets, masked_target);
    }
  }
  const Range all{0, shape_.tokens()};
  return {.sequences = shape_.micro_batch,
          .length = shape_.length,
          .inputs = ids_.values.slice(of_ids(0, all)),
          .targets = ids_.values.slice(of_ids(1, all)),
          .positions = ids_.values.slice(of_ids(2, all)),
          .features = features_.on_device(of_floats(all)),
          .labels = labels_.on_device(of_floats(all)),
          .first_sample = first - samples.begin,
          .documents = shape_.documents};
}

}  // namespace braid
