#pragma once

#include <optional>

#include <braid/memory/parameter.h>
#include <braid/parallel/pass.h>

namespace braid {

/// Layer norm of each row if it has a bias, else RMS norm. Between layers, its parameters are TensorSplit::tokenwise().
class Norm {
 public:
  /// The rows are multiplied by `gain_offset` plus the gain.
  Norm(double epsilon, Parameter gain, std::optional<Parameter> bias = {}, float gain_offset = 0)
      : epsilon_(static_cast<float>(epsilon)),
        gain_(std::move(gain)),
        bias_(std::move(bias)),
        gain_offset_(gain_offset) {}

  void list_parameters(std::vector<Parameter*>& list);

  Buffer forward(const Pass& pass, const Buffer& x, Saved& saved) const;
  /// What forward() returned, from what it saved last.
  Buffer recompute(const Pass& pass, Saved& saved) const;
  /// `residual` is the gradient that bypasses the norm, if any.
  Buffer backward(const Pass& pass, Tensor dy, Tensor residual, Saved& saved);

 private:
  NormWeights weights() const;

  float epsilon_;
  Parameter gain_;
  std::optional<Parameter> bias_;
  float gain_offset_;
};

}  // namespace braid
