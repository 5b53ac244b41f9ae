#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <braid/kernels/operators.h>

namespace braid {

/// An optimizer that holds no state itself, so it applies to any run of any shard.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// The fp32 values that it keeps for each weight, zero at first, by their names in checkpoints.
  virtual std::vector<std::string> state_names() const = 0;
  /// `state` follows state_names(). `number` counts the updates that were not skipped, from 1.
  virtual void apply(Operators& operators, const Update& update, std::span<const Tensor> state, int64_t number,
                     Tensor squares) const = 0;

  /// Whether it needs two norms of each whole tensor. Then measure() comes first, for all runs of all tensors, and adds
  /// to the tensor's `squares`, [2] fp64 or absent. apply() gets their sums over all ranks.
  virtual bool needs_norms() const { return false; }
  virtual void measure(Operators& /*operators*/, const Update& /*update*/, std::span<const Tensor> /*state*/,
                       int64_t /*number*/, Tensor /*squares*/) const {}
};

std::unique_ptr<UpdateRule> make_adamw(double beta1, double beta2, double epsilon);
std::unique_ptr<UpdateRule> make_lamb(double beta1, double beta2, double epsilon);
std::unique_ptr<UpdateRule> make_sgd(double momentum);

}  // namespace braid
