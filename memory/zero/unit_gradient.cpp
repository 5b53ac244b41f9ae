#include "memory/zero/unit_gradient.h"

#include <utility>

namespace braid {

UnitGradient::UnitGradient(const UnitContext& context, std::span<Parameter* const> parameters, const FlatLayout& layout)
    : context_(context), parameters_(parameters), layout_(layout) {
  if (!context.trains) return;
  const DType dtype = context.fixed_point ? DType::i64 : DType::f32;
  if (context.zero.shards_gradients) {
    shard_ = context.depot.allocate(Category::gradients, dtype, layout.shard.size());
  } else {
    whole_ = allocate(Category::gradients, dtype);
    shard_ = {whole_.view(whole_.slice(layout.shard))};
  }
}

Buffer UnitGradient::allocate(Category category, DType dtype) const {
  return context_.arena.allocate(category, dtype, 1, layout_.size);
}

void UnitGradient::lend() {
  Buffer& flat = context_.fixed_point ? contribution_ : whole_;
  if (flat.empty()) flat = allocate(Category::buffers, DType::f32);
  const Write write = started_ && !context_.fixed_point ? Write::add : Write::assign;
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i]->lend_gradient(flat.slice(layout_.ranges[i]), write);
}

void UnitGradient::take_back() {
  context_.depot.await_returns();  // the last shard to go back had this module's time
  if (whole_.empty()) whole_ = allocate(Category::buffers, DType::i64);
  const Write write = std::exchange(started_, true) ? Write::add : Write::assign;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor values = parameters_[i]->cleared_gradient(context_.operators);  // if the layer wrote none
    parameters_[i]->lend_gradient({}, Write::assign);
    if (const auto& fixed = context_.fixed_point) {
      context_.operators.to_fixed(whole_.slice(layout_.ranges[i]), values.slice({0, values.count()}), write,
                                  fixed->limit, fixed->faults);
    }
  }
  contribution_ = {};
}

void UnitGradient::reduce() {
  Channel& replicas = context_.replicas;
  started_ = false;
  reductions_.push_back(
      {whole_, context_.zero.shards_optimizer ? replicas.reduce_scatter(whole_) : replicas.all_reduce(whole_)});
  if (context_.zero.shards_gradients) whole_ = {};
}

void UnitGradient::prefetch() {
  if (!context_.zero.shards_gradients || !loan_.values.empty()) return;
  loan_ = context_.depot.borrow(shard_, {0, layout_.shard.size()},
                                next_collect_ == Write::add ? Loan::Use::modify : Loan::Use::overwrite);
}

void UnitGradient::collect() {
  const Reduction oldest = std::move(reductions_.front());
  reductions_.pop_front();
  context_.replicas.await(oldest.done);
  if (!context_.zero.shards_gradients) return;

  prefetch();
  const Tensor total = context_.depot.await(loan_);
  const Tensor sum = oldest.whole.slice(layout_.shard);
  const Write write = std::exchange(next_collect_, Write::add);
  if (context_.fixed_point) {
    context_.operators.add_fixed(total, sum, write);
  } else {
    context_.operators.convert(total, sum, write);
  }
  if (reductions_.empty()) context_.depot.give_back(std::exchange(loan_, {}));
}

}  // namespace braid
