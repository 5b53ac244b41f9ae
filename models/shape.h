#pragma once

#include <optional>
#include <string>

#include <braid/config/model_shape.h>

namespace braid {

/// One number or flag of a ModelShape, with its name in each place where a shape is written down.
template <class T>
struct ShapeField {
  const char* name;      ///< In a manifest, and after "model." in the configuration.
  const char* json_key;  ///< In the config.json of most families.
  T ModelShape::* member;
  std::optional<T> ModelConfig::* key;  ///< Null if the configuration cannot set it.
  int64_t most = 0;                     ///< The bound of an integer.
  bool may_be_zero = false;             ///< In a manifest.
};

/// The one list of a shape's fields, by which manifests, config.json and the configuration's keys are read and written.
/// The family's name stands apart, as do rope_scaling and the features that only some families have.
template <class Visit>
void for_each_shape_field(const Visit& visit) {
  using Shape = ModelShape;
  using Keys = ModelConfig;
  using Size = ShapeField<int64_t>;
  using Real = ShapeField<double>;
  visit(Size{"hidden", "hidden_size", &Shape::hidden, &Keys::hidden, most::width});
  visit(Size{"layers", "num_hidden_layers", &Shape::layers, &Keys::layers, most::layers});
  visit(Size{"heads", "num_attention_heads", &Shape::heads, &Keys::heads, most::width});
  visit(Size{"kv_heads", "num_key_value_heads", &Shape::kv_heads, &Keys::kv_heads, most::width});
  visit(Size{"head_size", "head_dim", &Shape::head_size, &Keys::head_size, most::width});
  visit(Size{"ffn", "intermediate_size", &Shape::ffn, &Keys::ffn, most::ffn});
  visit(Size{"vocab", "vocab_size", &Shape::vocab, &Keys::vocab, most::count});
  visit(Size{"positions", "max_position_embeddings", &Shape::positions, nullptr, most::count, /*may_be_zero=*/true});
  visit(ShapeField<bool>{"tie_embeddings", "tie_word_embeddings", &Shape::tie_embeddings, &Keys::tie_embeddings});
  visit(Real{"rope_theta", "rope_theta", &Shape::rope_theta, &Keys::rope_theta});
  visit(Real{"norm_eps", "rms_norm_eps", &Shape::norm_eps, &Keys::norm_eps, 0, /*may_be_zero=*/true});
}

/// A window for all of `layers` but `full_layers`, which are in ascending order. There is none if that leaves no layer.
std::optional<SlidingWindow> window_except(int64_t tokens, const std::vector<int64_t>& full_layers, int64_t layers);
/// The layers that the shape's window leaves out. Empty if it has no window.
std::vector<int64_t> full_layers_of(const ModelShape& shape);
/// The last layer of each whole run of `period`.
std::vector<int64_t> every_nth_layer(int64_t period, int64_t layers);

/// Starts a message about a field of the shape, which may have come from model.from.
std::string locate_shape_field(const Config& config, const std::string& name);

}  // namespace braid
