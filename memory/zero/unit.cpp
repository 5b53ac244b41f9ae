#include "memory/zero/unit.h"

#include <utility>

namespace braid {

Unit::Unit(const UnitContext& context, std::vector<Parameter*> parameters, bool copy)
    : context_(context),
      parameters_(std::move(parameters)),
      layout_(parameters_, context.zero.shards_optimizer ? context.replicas.size() : 1,
              context.zero.shards_optimizer ? context.replicas.rank() : 0),
      responsible_(!copy && (context.zero.shards_optimizer || context.replicas.rank() == 0)),
      gradient_(context_, parameters_, layout_) {
  const int64_t count = layout_.shard.size();
  if (context.zero.shards_weights) {
    weight_shard_ = context.arena.allocate(Category::parameters, context.compute_type, 1, count);
  } else {
    weights_ = context.arena.allocate(Category::parameters, context.compute_type, 1, layout_.size);
    weight_shard_ = weights_.view(weights_.slice(layout_.shard));
  }
  context.operators.zero(weight_shard_);
  master_ = {weight_shard_};
  if (!context.trains) return;
  const auto make_state = [&] { return context.depot.allocate(Category::optimizer, DType::f32, count); };
  if (context.compute_type != DType::f32) master_ = make_state();
  state_.resize(context.rule.state_names().size());
  std::ranges::generate(state_, make_state);
}

void Unit::gather() {
  if (context_.zero.shards_weights) {
    weights_ = context_.arena.allocate(Category::buffers, context_.compute_type, 1, layout_.size);
  } else if (!context_.zero.shards_optimizer || !std::exchange(outdated_, false)) {
    return;
  }
  weights_ready_ = context_.replicas.all_gather(weights_, weight_shard_);
}

void Unit::release() {
  await_weights();
  weights_ = {};
  for (Parameter* parameter : parameters_) parameter->lend_value({});
}

void Unit::await_weights() { context_.replicas.await(std::exchange(weights_ready_, nullptr)); }

void Unit::lend_weights() {
  if (!context_.zero.shards_weights) gather();
  await_weights();
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i]->lend_value(weights_.slice(layout_.ranges[i]));
}

// Three pieces are on the device at once: one arriving, one in use and one leaving. That is less than the shard.
std::vector<Range> Unit::pieces() const {
  constexpr int64_t largest = int64_t{1} << 20;
  const Range all{0, layout_.shard.size()};
  if (context_.depot.offloaded_bytes() == 0 && !context_.fixed_point) return {all};
  return runs_of(all, std::min(largest, round_up(ceil_div(all.size(), 4), FlatLayout::alignment)));
}

void Unit::measure(const Update& settings, int64_t number, const TensorNorms& norms) {
  sweep(settings, [&](const Update& update, std::span<const Tensor> state, const Piece* piece) {
    context_.rule.measure(context_.operators, update, state, number,
                          responsible_ && piece->owner ? norms.of(piece->tensor) : Tensor{});
  });
}

void Unit::update(const Update& settings, int64_t number, const TensorNorms* norms) {
  sweep(settings, [&](const Update& update, std::span<const Tensor> state, const Piece* piece) {
    context_.rule.apply(context_.operators, update, state, number, norms ? norms->of(piece->tensor) : Tensor{});
  });
  gradient_.forget();
  outdated_ = true;
}

void Unit::sweep(const Update& settings, const RunVisitor& visit) {
  const std::vector<Range> all = pieces();
  std::vector<Loan> next = borrow_for_update(all.front());
  for (size_t i = 0; i < all.size(); ++i) {
    std::vector<Loan> loans = std::exchange(next, {});
    if (i + 1 < all.size()) next = borrow_for_update(all[i + 1]);
    sweep_piece(all[i], loans, settings, visit);
    context_.depot.await_returns();
    for (Loan& loan : loans) context_.depot.give_back(std::move(loan));
  }
}

// The gradient, the master weights, and then the rule's state.
std::vector<Loan> Unit::borrow_for_update(Range piece) {
  Depot& depot = context_.depot;
  std::vector loans{depot.borrow(gradient_.shard(), piece, Loan::Use::read),
                    depot.borrow(master_, piece, Loan::Use::modify)};
  for (const Shard& values : state_) loans.push_back(depot.borrow(values, piece, Loan::Use::modify));
  return loans;
}

void Unit::sweep_piece(Range piece, std::span<Loan> loans, const Update& settings, const RunVisitor& visit) {
  for (Loan& loan : loans) context_.depot.await(loan);
  Buffer gradient = loans[0].values;
  if (context_.fixed_point) {
    gradient = context_.arena.allocate(Category::buffers, DType::f32, 1, piece.size());
    context_.operators.from_fixed(gradient, loans[0].values);
  }
  const auto visit_run = [&](Range range, bool decays, const Piece* of) {
    const Range run = range.intersect(piece).shifted(-piece.begin);
    if (run.empty()) return;
    Update update = settings;
    update.gradient = gradient.slice(run);
    update.weights = loans[1].values.slice(run);
    if (weight_shard_.dtype != DType::f32) update.rounded = weight_shard_.slice(piece).slice(run);
    if (!decays) update.weight_decay = 0;
    std::vector<Tensor> state;
    for (const Loan& loan : loans.subspan(2)) state.push_back(loan.values.slice(run));
    visit(update, state, of);
  };
  if (context_.rule.needs_norms()) {
    for (const auto& [of, range] : layout_.tensor_runs()) visit_run(range, !of->tensor.vector, of);
  } else {
    for (const FlatLayout::Segment& segment : layout_.segments) visit_run(segment.range, segment.decays, nullptr);
  }
}

void Unit::publish_master() {
  if (weight_shard_.dtype != master_.values.dtype) {
    for (const Range piece : pieces()) {
      Loan loan = context_.depot.borrow(master_, piece, Loan::Use::read);
      context_.operators.convert(weight_shard_.slice(piece), context_.depot.await(loan), Write::assign);
    }
  }
  outdated_ = true;
  if (!context_.zero.shards_weights) gather();
}

void publish_masters(std::deque<Unit>& units) {
  for (Unit& unit : units) unit.publish_master();
  for (Unit& unit : units) unit.await_weights();
}

}  // namespace braid
