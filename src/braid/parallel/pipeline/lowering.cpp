#include "braid/parallel/pipeline/lowering.h"

#include <algorithm>
#include <set>

#include "braid/parallel/pipeline/transfers.h"

namespace braid {
namespace {

using Kind = Action::Kind;

bool reads_weights(const Action& action, const Partition::ModuleUse& use) {
  if (action.kind == Kind::backward || action.kind == Kind::input_gradient) return use.backward_reads_weights;
  return action.kind != Kind::weight_gradient;
}

bool writes_gradients(const Action& action) {
  return action.kind == Kind::backward || action.kind == Kind::weight_gradient || action.kind == Kind::loss;
}

/// One action for each module of a chunk. The head starts the backward pass, or ends the forward pass if there is none.
Program expand_chunks(const Program& program, const Partition& partition, bool training) {
  Program result;
  for (const Action& action : program) {
    if (!action.computes()) {
      result.push_back(action);
      continue;
    }
    const Range chunk = partition.chunks[action.chunk];
    const bool forward = action.kind == Kind::forward;
    for (int64_t i = 0; i < chunk.size(); ++i) {
      const auto module = static_cast<int>(forward ? chunk.begin + i : chunk.end - 1 - i);
      const bool head = module == partition.head();
      if (head && (forward ? training : action.kind == Kind::weight_gradient)) continue;
      result.push_back({head ? Kind::loss : action.kind, action.chunk, action.micro_batch, module});
    }
  }
  return result;
}

/// Gathers each module's weights while the one before it runs, and frees them unless they are about to be needed.
Program add_gathers(const Program& program, const Partition& partition) {
  std::vector<std::vector<int>> reads;  // of each computing action
  for (const Action& action : program) {
    if (!action.computes()) continue;
    const Partition::ModuleUse& use = partition.modules[action.module];
    reads.push_back(reads_weights(action, use) ? use.units : std::vector<int>{});
  }
  const auto next_two = [&](size_t first) {
    std::vector<int> units;
    for (size_t i = first; i < std::min(first + 2, reads.size()); ++i) {
      units.insert(units.end(), reads[i].begin(), reads[i].end());
    }
    return units;
  };

  Program result;
  std::set<int> gathered;
  size_t position = 0;
  for (const Action& action : program) {
    if (!action.computes()) {
      result.push_back(action);
      continue;
    }
    for (const int unit : next_two(position)) {
      if (gathered.insert(unit).second) result.push_back({.kind = Kind::gather, .unit = unit});
    }
    result.push_back(action);
    const std::vector<int> needed = next_two(++position);
    for (const int unit : reads[position - 1]) {
      if (std::ranges::count(needed, unit) > 0) continue;
      gathered.erase(unit);
      result.push_back({.kind = Kind::release, .unit = unit});
    }
  }
  return result;
}

/// Sharded gradients are reduced after every contribution, and others once, after the step's last.
Program add_reductions(const Program& program, const Partition& partition, bool sharded) {
  std::vector<const Action*> last_write(partition.units.size());
  for (const Action& action : program) {
    if (!writes_gradients(action)) continue;
    for (const int unit : partition.modules[action.module].units) last_write[unit] = &action;
  }

  Program result;
  Program overlapped;  // collects of reductions that had a whole module's time to finish
  Program recent;
  for (const Action& action : program) {
    if (sharded && writes_gradients(action)) {
      result.insert(result.end(), overlapped.begin(), overlapped.end());
      overlapped.clear();
    }
    result.push_back(action);
    if (!action.computes()) continue;
    overlapped.insert(overlapped.end(), recent.begin(), recent.end());
    recent.clear();
    if (!writes_gradients(action)) continue;
    for (const int unit : partition.modules[action.module].units) {
      if (!sharded && last_write[unit] != &action) continue;
      result.push_back({.kind = Kind::reduce, .unit = unit});
      recent.push_back({.kind = Kind::collect, .unit = unit});
    }
  }
  result.insert(result.end(), overlapped.begin(), overlapped.end());
  result.insert(result.end(), recent.begin(), recent.end());
  return result;
}

}  // namespace

Program lower(const Schedule& schedule, const Partition& partition, ZeroPolicy zero) {
  Program program = add_transfers(schedule, partition.costs)[partition.stage];
  const bool training = std::ranges::any_of(program, writes_gradients);
  program = expand_chunks(program, partition, training);
  if (zero.shards_weights) program = add_gathers(program, partition);
  return training ? add_reductions(program, partition, zero.shards_gradients) : program;
}

}  // namespace braid
