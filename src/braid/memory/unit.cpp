#include "braid/memory/unit.h"

#include <utility>

namespace braid {

Unit::Unit(const UnitContext& context, std::vector<Parameter*> parameters, bool copy)
    : context_(context),
      parameters_(std::move(parameters)),
      layout_(parameters_, context.zero.shards_optimizer ? context.replicas.size() : 1,
              context.zero.shards_optimizer ? context.replicas.rank() : 0),
      responsible_(!copy && (context.zero.shards_optimizer || context.replicas.rank() == 0)) {
  const Range shard = layout_.shard;
  const auto keep = [&](bool sharded, Category category, DType dtype, Buffer& whole) -> Buffer {
    if (sharded) return allocate(category, dtype, shard.size());
    whole = allocate(category, dtype, layout_.size);
    return {whole.slice(shard), nullptr};
  };
  weight_shard_ = keep(context.zero.shards_weights, Category::parameters, context.compute_type, weights_);
  gradient_shard_ = keep(context.zero.shards_gradients, Category::gradients, DType::f32, gradient_);
  master_ =
      context.compute_type == DType::f32 ? weight_shard_ : allocate(Category::optimizer, DType::f32, shard.size());
  context.operators.zero(master_);
  state_.resize(context.rule.state_names().size());
  for (Buffer& values : state_) {
    values = allocate(Category::optimizer, DType::f32, shard.size());
    context.operators.zero(values);
  }
}

Buffer Unit::allocate(Category category, DType dtype, int64_t count) const {
  return context_.arena.allocate(category, dtype, 1, count);
}

void Unit::point_parameters(Tensor Parameter::* view, Tensor flat) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Parameter& parameter = *parameters_[i];
    parameter.*view =
        flat.empty() ? Tensor{} : flat.slice(layout_.ranges[i]).reshape(parameter.rows(), parameter.columns());
  }
}

void Unit::gather() {
  weights_ = allocate(Category::buffers, context_.compute_type, layout_.size);
  weights_ready_ = context_.replicas.all_gather(weights_, weight_shard_);
}

void Unit::release() {
  await_weights();
  weights_ = {};
  point_parameters(&Parameter::value_, {});
}

void Unit::await_weights() { context_.replicas.await(std::exchange(weights_ready_, nullptr)); }

void Unit::lend_weights() {
  await_weights();
  point_parameters(&Parameter::value_, weights_);
}

void Unit::lend_gradient() {
  if (std::exchange(gradient_lent_, true)) return;
  if (context_.zero.shards_gradients) gradient_ = allocate(Category::buffers, DType::f32, layout_.size);
  point_parameters(&Parameter::gradient_, gradient_);
  for (Parameter* parameter : parameters_) parameter->written_ = false;
}

void Unit::reduce() {
  lend_gradient();
  for (Parameter* parameter : parameters_) parameter->cleared_gradient(context_.operators);  // if none was written
  point_parameters(&Parameter::gradient_, {});
  gradient_lent_ = false;

  Channel& replicas = context_.replicas;
  reductions_.push_back({gradient_, context_.zero.shards_optimizer ? replicas.reduce_scatter(gradient_)
                                                                   : replicas.all_reduce(gradient_)});
  if (context_.zero.shards_gradients) gradient_ = {};
}

void Unit::collect() {
  const Reduction& oldest = reductions_.front();
  context_.replicas.await(oldest.done);
  if (context_.zero.shards_gradients) {
    context_.operators.convert(gradient_shard_, oldest.gradient.slice(layout_.shard),
                               std::exchange(next_collect_, Write::add));
  }
  reductions_.pop_front();
}

void Unit::add_squared_norm(Tensor total) {
  for (const FlatLayout::Segment& segment : layout_.segments) {
    if (responsible_ && segment.owner) context_.operators.add_squares(total, gradient_shard_.slice(segment.range));
  }
}

void Unit::update(const Update& settings, int64_t number) {
  for (const FlatLayout::Segment& segment : layout_.segments) {
    Update update = settings;
    update.weights = master_.slice(segment.range);
    update.gradient = gradient_shard_.slice(segment.range);
    if (weight_shard_.dtype != DType::f32) update.rounded = weight_shard_.slice(segment.range);
    if (!segment.decays) update.weight_decay = 0;
    std::vector<Tensor> state;
    state.reserve(state_.size());
    for (const Buffer& values : state_) state.push_back(values.slice(segment.range));
    context_.rule.apply(context_.operators, update, state, number);
  }
  next_collect_ = Write::assign;
  share_weights();
}

void Unit::publish_master() {
  if (weight_shard_.dtype != DType::f32) context_.operators.convert(weight_shard_, master_, Write::assign);
  share_weights();
}

void Unit::share_weights() {
  if (context_.zero.shards_optimizer && !context_.zero.shards_weights) {
    weights_ready_ = context_.replicas.all_gather(weights_, weight_shard_);
  }
}

}  // namespace braid
