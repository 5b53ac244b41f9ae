#pragma once

#include <braid/parallel/layer.h>
#include <braid/parallel/tensor/linear.h>
#include <braid/parallel/tensor/norm.h>
#include "models/nn/head_norms.h"
#include "models/nn/rotary_table.h"

namespace braid {

/// x + output(attention(qkv(norm(x)))), over this rank's heads.
struct SelfAttention {
  Norm norm;
  ColumnLinear qkv;
  RowLinear output;
  std::vector<AttentionShape> runs;     ///< Side by side in the projection. Batch and sequence come from each pass.
  std::shared_ptr<RotaryTable> rotary;  ///< Null with learned positions.
  std::optional<HeadNorms> head_norms;

  Buffer forward(const Pass& pass, const Buffer& x, Saved& saved) const;
  Buffer backward(const Pass& pass, const Buffer& dy, Saved& saved);
};

/// x + down(activation(up(norm(x)))), over this rank's channels.
struct FeedForward {
  enum class Activation : std::uint8_t { gelu, swiglu };

  Norm norm;
  ColumnLinear up;  ///< For SwiGLU: the gate's rows, then up's.
  RowLinear down;
  Activation activation;

  Buffer forward(const Pass& pass, const Buffer& x, Saved& saved) const;
  Buffer backward(const Pass& pass, const Buffer& dy, Saved& saved);
};

/// A pre-norm transformer block.
class Block final : public Layer {
 public:
  /// `context` is the sequence length times the width of all ranks' queries, which sets attention's cost.
  Block(SelfAttention attention, FeedForward feed_forward, int64_t context)
      : attention_(std::move(attention)), feed_forward_(std::move(feed_forward)), context_(context) {}

  std::vector<Parameter*> parameters() override;
  int64_t cost() const override;
  bool allows_split_tokens() const override { return true; }
  void prepare(Device& device, Arena& arena) override;
  int64_t output_width() const override { return feed_forward_.down.outputs(); }

  Buffer forward(const Pass& pass, Buffer input, Saved& saved) override;
  Buffer backward(const Pass& pass, Buffer output_gradient, Saved& saved) override;

 private:
  SelfAttention attention_;
  FeedForward feed_forward_;
  int64_t context_;
};

}  // namespace braid
