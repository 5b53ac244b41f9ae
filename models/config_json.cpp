#include "models/config_json.h"

#include <algorithm>
#include <type_traits>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "models/shape.h"

namespace braid::config_json {

int64_t size_or(const JsonField& field, int64_t fallback, int64_t limit) {
  return field.present() ? field.integer(1, limit) : fallback;
}
double positive_or(const JsonField& field, double fallback) { return field.present() ? field.positive() : fallback; }
bool flag_or(const JsonField& field, bool fallback) { return field.present() ? field.flag() : fallback; }

void unsupported(const JsonField& field, std::string_view feature) {
  field.refuse(fmt::format("Braid does not implement {}; use a model without that", feature));
}

void require_flag(const JsonField& field, bool usual, std::string_view otherwise) {
  if (flag_or(field, usual) != usual) unsupported(field, otherwise);
}

void require_activation(const JsonField& field, std::initializer_list<std::string_view> names) {
  if (!field.present() || std::ranges::count(names, field.text()) > 0) return;
  field.refuse(fmt::format("Braid implements only {} for this model_type", *names.begin()));
}

namespace {

std::optional<RopeScaling> read_rope_scaling(const JsonField& root, const JsonField& section, int64_t positions) {
  for (const JsonField& layers : {section["full_attention"], section["sliding_attention"]}) {
    if (layers.present()) unsupported(layers, "RoPE settings by layer");
  }
  const JsonField type = section[section["rope_type"].present() ? "rope_type" : "type"];
  if (!type.present() || type.text() == "default") {
    if (positive_or(section["factor"], 1) != 1) unsupported(section["factor"], "RoPE scaling without a rope_type");
    return std::nullopt;
  }
  if (type.text() != "llama3") unsupported(type, "RoPE scaling other than llama3");
  const char* original = "original_max_position_embeddings";
  const RopeScaling scaling{section["factor"].positive(), section["low_freq_factor"].positive(),
                            section["high_freq_factor"].positive(), size_or(section[original], positions, most::count)};
  if (scaling.high_freq_factor <= scaling.low_freq_factor)
    section["high_freq_factor"].refuse("must be above low_freq_factor");
  if (size_or(root[original], scaling.original_positions, most::count) != scaling.original_positions) {
    root[original].refuse(fmt::format("the RoPE scaling has {}; remove the wrong one", scaling.original_positions));
  }
  return scaling;
}

/// Transformers 4 has rope_theta and rope_scaling at the top. Transformers 5 has both within rope_parameters.
void read_rope(const JsonField& root, ModelShape& shape) {
  const JsonField scaling = root["rope_scaling"];
  const JsonField parameters = root["rope_parameters"];
  shape.rope_scaling = read_rope_scaling(root, scaling.present() ? scaling : parameters, shape.positions);
  if (parameters.present() && read_rope_scaling(root, parameters, shape.positions) != shape.rope_scaling) {
    parameters.refuse("rope_scaling differs from it; remove the wrong one");
  }
  std::optional<double> theta;
  for (const JsonField& section : {root, scaling, parameters}) {
    const JsonField share = section["partial_rotary_factor"];
    if (positive_or(share, 1) != 1) unsupported(share, "RoPE on part of a head");
    const JsonField field = section["rope_theta"];
    if (!field.present()) continue;
    if (theta && *theta != field.positive()) {
      field.refuse(fmt::format("the file also sets rope_theta to {}; remove the wrong one", *theta));
    }
    theta = field.positive();
  }
  // Beside a rope_scaling, no version of Transformers looks into rope_parameters.
  if (scaling.present() && !root["rope_theta"].present() && !scaling["rope_theta"].present() &&
      theta.value_or(shape.rope_theta) != shape.rope_theta) {
    parameters["rope_theta"].refuse(
        fmt::format("beside rope_scaling Transformers ignores it and takes {}; remove rope_scaling, or rope_parameters",
                    shape.rope_theta));
  }
  shape.rope_theta = theta.value_or(shape.rope_theta);
}

}  // namespace

ModelShape read_usual_keys(const JsonField& root, ModelShape shape) {
  for_each_shape_field([&]<class T>(const ShapeField<T>& field) {
    T& value = shape.*field.member;
    if constexpr (std::is_same_v<T, int64_t>) value = size_or(root[field.json_key], value, field.most);
    if constexpr (std::is_same_v<T, double>) value = positive_or(root[field.json_key], value);
    if constexpr (std::is_same_v<T, bool>) value = flag_or(root[field.json_key], value);
  });
  read_rope(root, shape);
  if (shape.head_size == 0) {
    if (shape.hidden % shape.heads != 0)
      root["num_attention_heads"].refuse(fmt::format("must divide hidden_size, {}", shape.hidden));
    shape.head_size = shape.hidden / shape.heads;
  }
  const JsonField kv_heads = root["num_key_value_heads"];
  if (shape.kv_heads == 0 || is_null(kv_heads)) shape.kv_heads = shape.heads;
  if (shape.heads % shape.kv_heads != 0)
    kv_heads.refuse(fmt::format("must divide num_attention_heads, {}", shape.heads));
  return shape;
}

// The RoPE keys are spelt as in Transformers 4, which reads no other spelling. Version 5 reads both.
void write_usual_keys(const ModelShape& shape, nlohmann::json& root) {
  for_each_shape_field([&](const auto& field) { root[field.json_key] = shape.*field.member; });
  if (shape.positions == 0) root.erase("max_position_embeddings");
  if (const auto& scaling = shape.rope_scaling) {
    root["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling->factor},
                            {"low_freq_factor", scaling->low_freq_factor},
                            {"high_freq_factor", scaling->high_freq_factor},
                            {"original_max_position_embeddings", scaling->original_positions}};
  }
}

int64_t count_full_layers(const JsonField& layer_types, int64_t layers) {
  const std::vector<JsonField> types = layer_types.items();
  if (std::ssize(types) != layers) layer_types.refuse(fmt::format("must name each of the {} layers", layers));
  auto type = std::ranges::find_if(types, [](const JsonField& one) { return one.text() != "full_attention"; });
  const int64_t full = type - types.begin();
  for (; type != types.end(); ++type) {
    if (type->text() != "sliding_attention") unsupported(*type, "this order or kind of layers");
  }
  return full;
}

std::optional<SlidingWindow> read_layered_window(const JsonField& root, int64_t layers) {
  int64_t first_layer = 28;
  if (const JsonField types = root["layer_types"]; types.present()) {
    first_layer = count_full_layers(types, layers);
  } else if (const JsonField full_layers = root["max_window_layers"]; full_layers.present()) {
    first_layer = full_layers.integer();
  }
  const JsonField tokens = root["sliding_window"];
  if (is_null(tokens) || !flag_or(root["use_sliding_window"], false) || first_layer >= layers) return std::nullopt;
  return SlidingWindow{size_or(tokens, 4096, most::count), first_layer};
}

void write_layered_window(const ModelShape& shape, nlohmann::json& root) {
  root["sliding_window"] = shape.window ? nlohmann::json(shape.window->tokens) : nullptr;  // left out, it would be 4096
  root["use_sliding_window"] = shape.window.has_value();
  root["max_window_layers"] = shape.window ? shape.window->first_layer : shape.layers;
}

}  // namespace braid::config_json
