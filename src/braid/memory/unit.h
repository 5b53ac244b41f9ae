#pragma once

#include <deque>

#include "braid/comm/channel.h"
#include "braid/core/arena.h"
#include "braid/memory/flat_layout.h"
#include "braid/memory/zero_policy.h"
#include "braid/optim/update_rule.h"

namespace braid {

/// What a rank's units share. All of it must outlive them.
struct UnitContext {
  Operators& operators;
  Arena& arena;
  Channel& replicas;
  const UpdateRule& rule;
  ZeroPolicy zero;
  DType compute_type;
};

/// Some parameters, about one block's, in flat vectors that are gathered, reduced and updated as a whole.
///
/// Whatever the policy shards exists in full only for a while: weights from gather() to release(), and a gradient
/// from lend_gradient() to collect(). The caller's schedule bounds how many do at once. Methods that communicate are
/// collective over the replicas, and none makes the host wait.
class Unit {
 public:
  /// A `copy` repeats a unit of another pipeline stage or shard group, and owns nothing.
  Unit(const UnitContext& context, std::vector<Parameter*> parameters, bool copy);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  /// With sharded weights: starts assembling them, and frees them again.
  void gather();
  void release();

  /// Makes Parameter::value() valid for the operators that follow.
  void lend_weights();
  /// Makes Parameter::gradient() valid until the next reduce().
  void lend_gradient();

  /// Starts summing the lent gradient over the replicas.
  void reduce();
  /// Ends the oldest reduce(). Its sum is then part of gradient_shard().
  void collect();
  Tensor gradient_shard() const { return gradient_shard_; }

  /// Adds this rank's share of the squared norm of the whole model's gradient to `total`.
  void add_squared_norm(Tensor total);
  /// Applies the gradient, forgets it, and starts handing the new weights to the replicas.
  /// `settings` has everything but the tensors of this unit.
  void update(const Update& settings, int64_t number);
  /// Starts handing on weights that were written to master().
  void publish_master();
  /// Ends what the two above started.
  void await_weights();

  /// The shard, for loading and saving. All are fp32, and layout().fragments says what they hold.
  Tensor master() const { return master_; }
  const std::vector<Buffer>& state() const { return state_; }
  const FlatLayout& layout() const { return layout_; }
  /// Whether this rank is the one that counts and saves what `owner` pieces it has in its shard.
  bool responsible() const { return responsible_; }

 private:
  struct Reduction {
    Buffer gradient;
    Event done;
  };

  Buffer allocate(Category category, DType dtype, int64_t count) const;
  void point_parameters(Tensor Parameter::* view, Tensor flat);
  void share_weights();

  UnitContext context_;
  std::vector<Parameter*> parameters_;
  FlatLayout layout_;
  bool responsible_;

  // A shard is a view into the whole where that is permanent, and the master one of the weights in fp32 training.
  Buffer weights_;
  Buffer weight_shard_;
  Buffer master_;
  Buffer gradient_;
  Buffer gradient_shard_;
  std::vector<Buffer> state_;

  Event weights_ready_;
  std::deque<Reduction> reductions_;
  bool gradient_lent_ = false;
  Write next_collect_ = Write::assign;
};

}  // namespace braid
