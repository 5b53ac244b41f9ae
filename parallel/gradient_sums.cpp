#include "parallel/gradient_sums.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace braid {
namespace {

/// A unit's tensors that several tensor ranks hold, laid end to end and whole. It is the same on all of those ranks.
struct CommonTensors {
  explicit CommonTensors(const Unit& unit) {
    for (const Parameter* parameter : unit.parameters()) {
      for (const Piece& piece : parameter->pieces()) {
        if (piece.holders == Holders::one) continue;
        if (starts.emplace(piece.tensor.name, count).second) count += piece.tensor.count();
      }
    }
  }

  /// A fragment is whole rows or a part of one, since such pieces have all columns.
  Range find(const FlatLayout::Fragment& fragment) const {
    const GlobalTensor& tensor = fragment.piece->tensor;
    return Range{0, fragment.box.count()}.shifted(starts.at(tensor.name) + fragment.box.rows.begin * tensor.columns +
                                                  fragment.box.columns.begin);
  }

  std::map<std::string_view, int64_t> starts;
  int64_t count = 0;
};

bool has_common_tensors(const Unit& unit) {
  return std::ranges::any_of(unit.parameters(), [](const Parameter* parameter) {
    return std::ranges::any_of(parameter->pieces(), [](const Piece& piece) { return piece.holders != Holders::one; });
  });
}

enum class Terms : std::uint8_t { partial_too, owners_only };

// The holders' shards are cut differently, so they meet in the tensors' own coordinates, over all ranks of the stage.
// Even complete copies need this: a library's order of summation depends on the place in the shard.
void sum_over_holders(const Stage& stage, const Unit& unit, Tensor gradient, Terms terms) {
  if (!has_common_tensors(unit)) return;
  const CommonTensors common(unit);
  ProcessGroups& groups = stage.groups;
  const Buffer sum = stage.arena.allocate(Category::buffers, gradient.dtype, 1, common.count);
  stage.device.operators().zero(sum);
  const bool sharded = unit.layout().shard.size() < unit.layout().size;
  const bool first_replica = (groups.apart || groups.shard_groups.rank() == 0) && (sharded || groups.data.rank() == 0);
  for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
    const Piece& piece = *fragment.piece;
    const bool adds = piece.owner || (piece.holders == Holders::partial && terms == Terms::partial_too);
    if (first_replica && piece.holders != Holders::one && adds) {
      stage.device.compute().copy(sum.slice(common.find(fragment)), gradient.slice(fragment.range));
    }
  }
  groups.stage.await(groups.stage.all_reduce(sum));
  for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
    if (fragment.piece->holders == Holders::one) continue;
    stage.device.compute().copy(gradient.slice(fragment.range), sum.slice(common.find(fragment)));
  }
}

}  // namespace

void add_gradient_squares(Operators& operators, Tensor squares, const Unit& unit, Tensor gradient) {
  for (const FlatLayout::Segment& segment : unit.layout().segments) {
    if (!unit.responsible() || !segment.owner) continue;
    if (gradient.dtype == DType::i64) {
      operators.add_fixed_squares(squares, gradient.slice(segment.range));
    } else {
      operators.add_squares(squares, gradient.slice(segment.range));
    }
  }
}

std::vector<size_t> units_in_order(const Stage& stage) {
  std::vector<size_t> order(stage.units.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return stage.partition.units[index].shared; });
  return order;
}

void complete_gradients(const Stage& stage, Tensor squares) {
  ProcessGroups& groups = stage.groups;
  const bool across = !groups.apart && groups.shard_groups.size() > 1;
  const auto tied = [&](size_t index) { return stage.partition.units[index].shared; };
  const auto borrow = [&](size_t index) {
    Unit& unit = stage.units[index];
    const bool changes = across || tied(index) || has_common_tensors(unit);
    return stage.depot.borrow(unit.gradient().shard(), {0, unit.layout().shard.size()},
                              changes ? Loan::Use::modify : Loan::Use::read);
  };

  const std::vector<size_t> order = units_in_order(stage);
  Loan next = order.empty() ? Loan{} : borrow(order.front());
  for (size_t i = 0; i < order.size(); ++i) {
    Loan loan = std::exchange(next, i + 1 < order.size() ? borrow(order[i + 1]) : Loan{});
    const Unit& unit = stage.units[order[i]];
    const Tensor gradient = stage.depot.await(loan);
    if (!groups.apart) groups.shard_groups.await(groups.shard_groups.all_reduce(gradient));
    sum_over_holders(stage, unit, gradient, Terms::partial_too);
    if (tied(order[i])) groups.tied.await(groups.tied.all_reduce(gradient));
    add_gradient_squares(stage.device.operators(), squares, unit, gradient);
    stage.depot.await_returns();
    stage.depot.give_back(std::move(loan));
  }
  stage.depot.await_returns();
}

void hand_on_owners_values(const Stage& stage, size_t unit, Tensor values) {
  const Partition::UnitPlan& plan = stage.partition.units[unit];
  if (plan.copy) {
    stage.device.operators().zero(values);
  } else {
    sum_over_holders(stage, stage.units[unit], values, Terms::owners_only);
  }
  if (plan.shared) stage.groups.tied.await(stage.groups.tied.all_reduce(values));
}

}  // namespace braid
