#pragma once

#include <deque>

#include "memory/zero/tensor_norms.h"
#include "memory/zero/unit_gradient.h"

namespace braid {

/// Some parameters, about one block's, in flat vectors that are gathered, reduced and updated as a whole.
///
/// Where the policy shards weights, the whole exists only from gather() to release(). The caller's schedule bounds how
/// many do at once. Methods that communicate are collective over the replicas, and none makes the host wait.
class Unit {
 public:
  /// A `copy` repeats a unit of another pipeline stage or shard group, and owns nothing.
  Unit(const UnitContext& context, std::vector<Parameter*> parameters, bool copy);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  /// Starts assembling the weights: sharded ones always, and others if update() has changed them since.
  void gather();
  /// Frees sharded weights again.
  void release();
  /// Makes Parameter::value() valid for the operators that follow.
  void lend_weights();

  UnitGradient& gradient() { return gradient_; }

  /// The first half of update(), for a rule that needs_norms(). Adds what this rank owns to `norms`.
  void measure(const Update& settings, int64_t number, const TensorNorms& norms);
  /// Applies the gradient and forgets it. The other replicas get the new weights from the next gather().
  /// `settings` has everything but the tensors of this unit.
  void update(const Update& settings, int64_t number, const TensorNorms* norms = nullptr);
  /// Starts handing on weights that were written to master().
  void publish_master();
  /// Ends what gather() or publish_master() started.
  void await_weights();

  /// For loading and saving. All are fp32 in training, and layout().fragments says what they hold.
  const Shard& master() const { return master_; }
  const std::vector<Shard>& state() const { return state_; }
  const FlatLayout& layout() const { return layout_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  /// Whether this rank is the one that counts and saves what `owner` pieces it has in its shard.
  bool responsible() const { return responsible_; }

 private:
  /// Takes a run that a rule can treat alike, with its state and, if the rule needs_norms(), the piece that it is of.
  using RunVisitor = std::function<void(const Update& update, std::span<const Tensor> state, const Piece* piece)>;

  /// The runs of the shard that are on the device together.
  std::vector<Range> pieces() const;
  std::vector<Loan> borrow_for_update(Range piece);
  void sweep(const Update& settings, const RunVisitor& visit);
  void sweep_piece(Range piece, std::span<Loan> loans, const Update& settings, const RunVisitor& visit);

  UnitContext context_;
  std::vector<Parameter*> parameters_;
  FlatLayout layout_;
  bool responsible_;

  Buffer weights_;
  Buffer weight_shard_;  // a view into the whole where that is permanent
  Event weights_ready_;
  // Whether a permanent whole lacks the other shards' latest values. At first too, so that a rehearsal's only step
  // gathers as later steps do.
  bool outdated_ = true;
  UnitGradient gradient_;
  Shard master_;  // the weight shard itself in fp32, and without training
  std::vector<Shard> state_;
};

/// Hands on what was written to each unit's master(), before the operators that follow.
void publish_masters(std::deque<Unit>& units);

}  // namespace braid
