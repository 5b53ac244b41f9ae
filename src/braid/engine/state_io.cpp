#include "braid/engine/state_io.h"

#include <algorithm>

#include "braid/core/random.h"

namespace braid {
namespace {

constexpr int64_t staging_count = int64_t{1} << 20;

}  // namespace

WeightSource random_weights(uint64_t seed, int threads) {
  return [=](const GlobalTensor& tensor, const Box& box, std::span<float> values) {
    if (tensor.init.deviation == 0) {
      std::ranges::fill(values, tensor.init.mean);
      return;
    }
    const RandomSequence sequence(seed, tensor.name);
    const int64_t width = box.columns.size();
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (int64_t row = 0; row < box.rows.size(); ++row) {
      const std::span<float> run = values.subspan(row * width, width);
      sequence.normal((box.rows.begin + row) * tensor.columns + box.columns.begin, run);
      for (float& value : run) value = tensor.init.mean + tensor.init.deviation * value;
    }
  };
}

StateIo::StateIo(Device& device, Trainer& trainer)
    : trainer_(trainer), pinned_(device.allocate_pinned(staging_count * sizeof(float))) {}

void StateIo::load_weights(const WeightSource& source) {
  for (Unit& unit : trainer_.units()) {
    for (const auto& [piece, box, range] : unit.layout().fragments) {
      int64_t offset = range.begin;
      for (const Range run : runs_of({0, box.count()}, staging_count)) {
        for (const Box& part : boxes_of_run(box, run)) {
          source(piece->tensor, part, staging(part.count()));
          trainer_.depot().write(unit.master(), {offset, offset + part.count()}, pinned_.get());
          offset += part.count();
        }
      }
    }
  }
  trainer_.publish_weights();
}

std::vector<ShardEntry> StateIo::owned_entries() {
  const std::vector<std::string> names = trainer_.rule().state_names();
  std::vector<ShardEntry> entries;
  for (const Unit& unit : trainer_.units()) {
    for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
      if (!unit.responsible() || !fragment.piece->owner) continue;
      const auto add = [&](std::string state, const Shard& shard) {
        const auto fetch = [this, &shard, first = fragment.range.begin](Range run, std::span<float> to) {
          download(shard, run.shifted(first), to);
        };
        entries.push_back({std::move(state), fragment.piece->tensor.name, fragment.box, fetch});
      };
      add("weights", unit.master());
      for (size_t i = 0; i < names.size(); ++i) add(names[i], unit.state()[i]);
    }
  }
  return entries;
}

void StateIo::download(const Shard& from, Range run, std::span<float> to) {
  for (const Range part : runs_of(run, staging_count)) {
    trainer_.depot().read(from, part, pinned_.get());
    std::ranges::copy(staging(part.size()), to.begin() + (part.begin - run.begin));
  }
}

}  // namespace braid
