#pragma once

#include <braid/parallel/layer.h>

namespace braid {

/// A loss over logits: what a model is trained for, apart from the projection that gives them. The OutputHead hands it
/// one chunk of tokens at a time, so that all logits never exist at once. Each tensor rank has only its own ids, and
/// all ranks get the same chunks in the same order, so an objective may exchange what it needs over the tensor group.
class Objective {
 public:
  virtual ~Objective() = default;

  /// `logits` is [tokens, ids]: some of the micro-batch's tokens, and this rank's share of the vocabulary. Adds their
  /// losses to request.total, and replaces the logits with request.scale times the gradient of that sum.
  virtual void apply(const Pass& pass, Tensor logits, Range tokens, Range ids, const LossRequest& request) const = 0;
  /// What apply() adds to request.metrics.
  virtual std::vector<std::string> metric_names() const { return {}; }
};

/// The sum over unmasked tokens of weight × -log p(target), with MicroBatch::weights. Ranks exchange three numbers a
/// token rather than logits, as in Megatron's vocabulary-parallel cross-entropy.
class CrossEntropy final : public Objective {
 public:
  void apply(const Pass& pass, Tensor logits, Range tokens, Range ids, const LossRequest& request) const override;
};

}  // namespace braid
