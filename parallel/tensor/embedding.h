#pragma once

#include <optional>

#include <braid/parallel/layer.h>
#include <braid/parallel/tensor/dropout.h>

namespace braid {

/// Looks up tokens in a table that is split by ids, and adds learned positions from a replicated one if there is one.
class Embedding final : public Layer {
 public:
  /// A tied head shares `tokens`.
  Embedding(std::shared_ptr<Parameter> tokens, std::optional<Parameter> positions, DropoutSite dropout)
      : tokens_(std::move(tokens)), positions_(std::move(positions)), dropout_(dropout) {}

  std::vector<Parameter*> parameters() override;
  int64_t cost() const override { return tokens_->columns(); }
  bool allows_split_tokens() const override { return true; }
  int64_t output_width() const override { return tokens_->columns(); }
  bool backward_reads_weights() const override { return false; }

  Buffer forward(const Pass& pass, Buffer input, Saved& saved) override;
  Buffer backward(const Pass& pass, Buffer output_gradient, Saved& saved) override;

 private:
  int64_t first_id() const { return tokens_->pieces().front().box.rows.begin; }

  std::shared_ptr<Parameter> tokens_;
  std::optional<Parameter> positions_;
  DropoutSite dropout_;
};

}  // namespace braid
