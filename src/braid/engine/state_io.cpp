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

StateIo::StateIo(Device& device, std::deque<Unit>& units)
    : stream_(device.compute()), units_(units), pinned_(device.allocate_pinned(staging_count * sizeof(float))) {}

void StateIo::load_weights(const WeightSource& source) {
  for (Unit& unit : units_) {
    for (const auto& [piece, box, range] : unit.layout().fragments) {
      int64_t offset = range.begin;
      for (int64_t first = 0; first < box.count(); first += staging_count) {
        for (const Box& part : boxes_of_run(box, {first, std::min(first + staging_count, box.count())})) {
          source(piece->tensor, part, staging(part.count()));
          stream_.upload(unit.master().slice({offset, offset + part.count()}), pinned_.get());
          stream_.synchronize();
          offset += part.count();
        }
      }
    }
  }
  for (Unit& unit : units_) unit.publish_master();
  for (Unit& unit : units_) unit.await_weights();
  stream_.synchronize();
}

std::vector<ShardEntry> StateIo::owned_entries(const UpdateRule& rule) {
  const std::vector<std::string> names = rule.state_names();
  std::vector<ShardEntry> entries;
  for (const Unit& unit : units_) {
    for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
      if (!unit.responsible() || !fragment.piece->owner) continue;
      const auto add = [&](std::string state, Tensor shard) {
        const auto fetch = [this, values = shard.slice(fragment.range)](Range run, std::span<float> to) {
          download(values.slice(run), to);
        };
        entries.push_back({std::move(state), fragment.piece->tensor.name, fragment.box, fetch});
      };
      add("weights", unit.master());
      for (size_t i = 0; i < names.size(); ++i) add(names[i], unit.state()[i]);
    }
  }
  return entries;
}

void StateIo::download(Tensor from, std::span<float> to) {
  for (int64_t first = 0; first < from.count(); first += staging_count) {
    const Range run{first, std::min(first + staging_count, from.count())};
    stream_.download(pinned_.get(), from.slice(run));
    stream_.synchronize();
    std::ranges::copy(staging(run.size()), to.begin() + first);
  }
}

}  // namespace braid
