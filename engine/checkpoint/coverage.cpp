#include <fmt/core.h>

#include "engine/checkpoint/manifest.h"

namespace braid {
namespace {

/// Boxes that lie inside the tensor, do not overlap and add up to its size cover it exactly once.
std::string tensor_fault(const std::string& state, const GlobalTensor& tensor, std::vector<const StoredBox*> boxes) {
  std::ranges::sort(boxes, {}, [](const StoredBox* stored) { return stored->box.rows.begin; });
  int64_t covered = 0;
  for (auto first = boxes.begin(); first != boxes.end(); ++first) {
    const Box& box = (*first)->box;
    if (whole(tensor).intersect(box) != box || box.count() == 0) {
      return fmt::format("{} is no part of a tensor of {} x {}", (*first)->name(), tensor.rows, tensor.columns);
    }
    for (auto second = first + 1; second != boxes.end() && (*second)->box.rows.begin < box.rows.end; ++second) {
      if (box.intersect((*second)->box).count() > 0) {
        return fmt::format("{} overlaps {}", (*first)->name(), (*second)->name());
      }
    }
    covered += box.count();
  }
  if (covered == tensor.count()) return "";
  return fmt::format("the shards hold {} of the {} values of {}/{}", covered, tensor.count(), state, tensor.name);
}

}  // namespace

std::string coverage_fault(const Manifest& manifest) {
  std::map<std::string, const GlobalTensor*> tensors;
  for (const GlobalTensor& tensor : manifest.info.tensors) {
    if (!tensors.emplace(tensor.name, &tensor).second) return fmt::format("{} is listed twice", tensor.name);
  }
  if (tensors.empty()) return "no tensor is listed";

  std::map<std::string, std::map<std::string, std::vector<const StoredBox*>>> states{{weights_state, {}}};
  for (const ShardFile& shard : manifest.shards) {
    for (const StoredBox& stored : shard.boxes) {
      if (!tensors.contains(stored.tensor)) return fmt::format("{} belongs to no tensor of the model", stored.name());
      states[stored.state][stored.tensor].push_back(&stored);
    }
  }
  for (auto& [state, boxes] : states) {
    for (const auto& [name, tensor] : tensors) {
      if (std::string fault = tensor_fault(state, *tensor, std::move(boxes[name])); !fault.empty()) return fault;
    }
  }
  return "";
}

}  // namespace braid
