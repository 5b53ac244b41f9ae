#pragma once

#include <braid/parallel/layer.h>

namespace braid {

/// What training on one token asks of the whole model, whatever the layout: a forward pass, and a backward pass of
/// twice its cost. Attention counts at its causal cost, and nothing that is computed again counts twice.
inline int64_t training_flops_per_token(const Model& model) {
  int64_t forward = 0;
  for (int index = 0; index < model.size(); ++index) forward += model.module(index).cost();
  return 3 * forward;
}

}  // namespace braid
