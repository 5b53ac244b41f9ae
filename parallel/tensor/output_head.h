#pragma once

#include <braid/parallel/layer.h>
#include <braid/parallel/tensor/norm.h>

namespace braid {

/// The last norm, a projection that is split by ids, and the cross-entropy loss.
///
/// Tokens go through in chunks, each of which turns its logits into their gradient in place and uses that at once.
/// Ranks exchange three numbers a token rather than logits, and the vocabulary is never padded.
class OutputHead final : public Head {
 public:
  OutputHead(Norm norm, std::shared_ptr<Parameter> weight) : norm_(std::move(norm)), weight_(std::move(weight)) {}

  std::vector<Parameter*> parameters() override;
  int64_t cost() const override { return 2 * weight_->global_count(); }
  bool allows_split_tokens() const override { return true; }
  int64_t output_width() const override { return weight_->pieces().front().tensor.rows; }
  Range own_columns() const override { return weight_->pieces().front().box.rows; }

  Buffer loss(const Pass& pass, Buffer input, const LossRequest& request) override;
  Buffer predict(const Pass& pass, Buffer input) override;

 private:
  /// `dx` is absent in evaluation.
  void run_chunk(const Pass& pass, Range tokens, Tensor x, Tensor dx, const LossRequest& request);

  Norm norm_;
  std::shared_ptr<Parameter> weight_;
};

}  // namespace braid
