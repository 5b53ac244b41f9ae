#include "braid/parallel/gradient_sums.h"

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

  std::map<std::string, int64_t> starts;
  int64_t count = 0;
};

// The holders' shards are cut differently, so they meet in the tensors' own coordinates, over all ranks of the stage.
// Even complete copies need this: a library's order of summation depends on the place in the shard.
void sum_over_holders(const Stage& stage, const Unit& unit, const CommonTensors& common, Tensor gradient) {
  ProcessGroups& groups = stage.groups;
  const Buffer sum = stage.arena.allocate(Category::buffers, gradient.dtype, 1, common.count);
  stage.device.operators().zero(sum);
  const bool sharded = unit.layout().shard.size() < unit.layout().size;
  const bool first_replica = groups.shard_groups.rank() == 0 && (sharded || groups.data.rank() == 0);
  for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
    const Piece& piece = *fragment.piece;
    if (first_replica && (piece.holders == Holders::partial || (piece.holders == Holders::copies && piece.owner))) {
      stage.device.compute().copy(sum.slice(common.find(fragment)), gradient.slice(fragment.range));
    }
  }
  groups.stage.await(groups.stage.all_reduce(sum));
  for (const FlatLayout::Fragment& fragment : unit.layout().fragments) {
    if (fragment.piece->holders == Holders::one) continue;
    stage.device.compute().copy(gradient.slice(fragment.range), sum.slice(common.find(fragment)));
  }
}

void add_squares(Operators& operators, Tensor squares, const Unit& unit, Tensor gradient) {
  for (const FlatLayout::Segment& segment : unit.layout().segments) {
    if (!unit.responsible() || !segment.owner) continue;
    if (gradient.dtype == DType::i64) {
      operators.add_fixed_squares(squares, gradient.slice(segment.range));
    } else {
      operators.add_squares(squares, gradient.slice(segment.range));
    }
  }
}

}  // namespace

void complete_gradients(const Stage& stage, Tensor squares) {
  ProcessGroups& groups = stage.groups;
  const auto tied = [&](size_t index) { return stage.partition.units[index].shared; };
  const auto borrow = [&](size_t index) {
    Unit& unit = stage.units[index];
    const bool changes = groups.shard_groups.size() > 1 || tied(index) || CommonTensors(unit).count > 0;
    return stage.depot.borrow(unit.gradient().shard(), {0, unit.layout().shard.size()},
                              changes ? Loan::Use::modify : Loan::Use::read);
  };

  // Tied units come last, so that no other waits for another stage.
  std::vector<size_t> order(stage.units.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, tied);

  Loan next = order.empty() ? Loan{} : borrow(order.front());
  for (size_t i = 0; i < order.size(); ++i) {
    Loan loan = std::exchange(next, i + 1 < order.size() ? borrow(order[i + 1]) : Loan{});
    const Unit& unit = stage.units[order[i]];
    const Tensor gradient = stage.depot.await(loan);
    groups.shard_groups.await(groups.shard_groups.all_reduce(gradient));
    if (const CommonTensors common(unit); common.count > 0) sum_over_holders(stage, unit, common, gradient);
    if (tied(order[i])) groups.tied.await(groups.tied.all_reduce(gradient));
    add_squares(stage.device.operators(), squares, unit, gradient);
    stage.depot.await_returns();
    stage.depot.give_back(std::move(loan));
  }
  stage.depot.await_returns();
}

}  // namespace braid
