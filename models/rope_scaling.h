#pragma once

#include <optional>
#include <string>

#include <braid/config/model_shape.h>
#include "io/json.h"

namespace braid {

/// The one list of a scaling's fields, of which `visit` gets those that `type` uses. It takes the name in the
/// configuration and in manifests, the member of RopeScaling, and that of RopeScalingConfig.
template <class Visit>
void for_each_scaling_field(RopeKind type, const Visit& visit) {
  using Scaling = RopeScaling;
  using Keys = RopeScalingConfig;
  visit("factor", &Scaling::factor, &Keys::factor);
  if (type == RopeKind::linear) return;
  visit("original_positions", &Scaling::original_positions, &Keys::original_positions);
  if (type == RopeKind::llama3) {
    visit("low_freq_factor", &Scaling::low_freq_factor, &Keys::low_freq_factor);
    visit("high_freq_factor", &Scaling::high_freq_factor, &Keys::high_freq_factor);
    return;
  }
  visit("attention_factor", &Scaling::attention_factor, &Keys::attention_factor);
  if (type == RopeKind::yarn) {
    visit("beta_fast", &Scaling::beta_fast, &Keys::beta_fast);
    visit("beta_slow", &Scaling::beta_slow, &Keys::beta_slow);
    visit("truncate", &Scaling::truncate, &Keys::truncate);
    return;
  }
  visit("short_factor", &Scaling::short_factor, &Keys::short_factor);
  visit("long_factor", &Scaling::long_factor, &Keys::long_factor);
}

std::optional<RopeKind> find_rope_kind(std::string_view name);

/// The scaling that the keys under model.rope_scaling make of `held`, a stored model's. They change its values, or
/// replace it if they name another type. A new one stretches `context` positions, unless the keys say otherwise.
std::optional<RopeScaling> scaling_from_keys(const Config& config, const std::optional<RopeScaling>& held,
                                             int64_t context);
RopeScalingConfig keys_of_scaling(const RopeScaling& scaling);

/// The positions that a model had before any scaling.
int64_t unscaled_positions(const ModelShape& shape);

/// Throws a ConfigError if the shape's scaling does not fit its heads, or has no meaning.
void check_scaling(const Config& config, const ModelShape& shape);

/// A manifest's entry. It has no field that its type does not use, so a Braid that knows only llama3 refuses the
/// others.
nlohmann::json format_scaling(const RopeScaling& scaling);
RopeScaling parse_scaling(const JsonField& entry);

}  // namespace braid
