#include "parallel/pipeline/lowering.h"

#include <algorithm>
#include <set>

#include "parallel/pipeline/transfers.h"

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

/// For weights that stay whole but are updated in shards: gathers each unit once, behind the step's first passes.
///
/// A stage that holds just the first chunk starts one with each module, since calls that queue up hold back all later
/// ones. Others start all at once, or slow gathers would add up along the first micro-batch's way.
Program gather_once(const Program& program, const Partition& partition) {
  std::vector<int> units;  // in the order of their first use
  for (const int module : partition.own_modules) {
    for (const int unit : partition.modules[module].units) {
      if (std::ranges::count(units, unit) == 0) units.push_back(unit);
    }
  }

  Program result;
  auto next = units.begin();
  const auto gather_through = [&](int unit) {
    while (std::find(next, units.end(), unit) != units.end()) result.push_back({.kind = Kind::gather, .unit = *next++});
  };
  const bool leads = std::ssize(partition.own_modules) == partition.chunks.front().size() && partition.stage == 0;
  if (!leads && !units.empty()) gather_through(units.back());
  for (const Action& action : program) {
    if (action.computes()) {
      std::ranges::for_each(partition.modules[action.module].units, gather_through);
      if (next != units.end()) gather_through(*next);
    }
    result.push_back(action);
  }
  return result;
}

/// For sharded gradients: a reduction after every contribution.
Program reduce_each_time(const Program& program, const Partition& partition) {
  Program result;
  Program overlapped;  // collects of reductions that had a whole module's time to finish
  Program recent;
  for (const Action& action : program) {
    if (writes_gradients(action)) {
      result.insert(result.end(), overlapped.begin(), overlapped.end());
      overlapped.clear();
    }
    result.push_back(action);
    if (!action.computes()) continue;
    overlapped.insert(overlapped.end(), recent.begin(), recent.end());
    recent.clear();
    if (!writes_gradients(action)) continue;
    for (const int unit : partition.modules[action.module].units) {
      result.push_back({.kind = Kind::reduce, .unit = unit});
      recent.push_back({.kind = Kind::collect, .unit = unit});
    }
  }
  result.insert(result.end(), overlapped.begin(), overlapped.end());
  result.insert(result.end(), recent.begin(), recent.end());
  return result;
}

bool same_pass(const Action& a, const Action& b) {
  const auto part = [](Kind kind) {
    return kind == Kind::forward || kind == Kind::weight_gradient ? kind : Kind::loss;
  };
  return a.chunk == b.chunk && a.micro_batch == b.micro_batch && part(a.kind) == part(b.kind);
}

/// For the others: one reduction, after the step's last contribution.
///
/// A GPU starts a rank's calls in their order, so reductions that queue up hold back every later call, and with it the
/// stages that wait for this one. So until the last send only one starts between two passes, and after it one for each
/// module.
Program reduce_once(const Program& program, const Partition& partition) {
  std::vector<const Action*> last_write(partition.units.size());
  const Action* last_send = program.data();
  for (const Action& action : program) {
    if (action.kind == Kind::send_activation || action.kind == Kind::send_gradient) last_send = &action;
    if (!writes_gradients(action)) continue;
    for (const int unit : partition.modules[action.module].units) last_write[unit] = &action;
  }

  Program result;
  std::vector<int> complete;  // units
  size_t started = 0;
  const auto start = [&](size_t most) {
    for (; most > 0 && started < complete.size(); --most)
      result.push_back({.kind = Kind::reduce, .unit = complete[started++]});
  };
  const Action* previous = nullptr;
  for (const Action& action : program) {
    if (&action < last_send && action.computes() && previous && !same_pass(*previous, action)) start(1);
    result.push_back(action);
    if (!action.computes()) continue;
    previous = &action;
    const size_t before = complete.size();
    for (const int unit : partition.modules[action.module].units) {
      if (last_write[unit] == &action) complete.push_back(unit);
    }
    if (&action >= last_send) start(std::max<size_t>(1, complete.size() - before));
  }
  start(complete.size());
  for (const int unit : complete) result.push_back({.kind = Kind::collect, .unit = unit});
  return result;
}

Program add_reductions(const Program& program, const Partition& partition, bool sharded) {
  return sharded ? reduce_each_time(program, partition) : reduce_once(program, partition);
}

}  // namespace

Program lower(const Schedule& schedule, const Partition& partition, ZeroPolicy zero) {
  Program program = add_transfers(schedule, partition.costs)[partition.stage];
  const bool training = std::ranges::any_of(program, writes_gradients);
  program = expand_chunks(program, partition, training);
  if (zero.shards_optimizer) program = (zero.shards_weights ? add_gathers : gather_once)(program, partition);
  return training ? add_reductions(program, partition, zero.shards_gradients) : program;
}

}  // namespace braid
