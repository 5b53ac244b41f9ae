// SmolLM3: a Llama in which every fourth layer has no rotary embedding, which its makers call NoPE.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "models/config_json.h"
#include "models/families/llama.h"
#include "models/shape.h"

namespace braid {
namespace {

constexpr double usual_theta = 2e6;
constexpr int64_t usual_period = 4;

void fill_smollm3(const ModelShape& shape, ModelConfig& keys) {
  keys.rope_theta = keys.rope_theta.value_or(usual_theta);
  if (keys.layers_without_rope.empty()) keys.layers_without_rope = every_nth_layer(usual_period, shape.layers);
}

// In spite of its name, no_rope_layers has a 1 for each layer that does rotate. Layers past the model's are ignored.
std::vector<int64_t> read_layers_without_rope(const JsonField& root, int64_t layers) {
  const JsonField list = root["no_rope_layers"];
  if (!list.present())
    return every_nth_layer(config_json::size_or(root["no_rope_layer_interval"], usual_period), layers);
  const std::vector<JsonField> rotates = list.items();
  if (std::ssize(rotates) < layers) list.refuse(fmt::format("must have a 0 or a 1 for each of the {} layers", layers));
  std::vector<int64_t> without;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (rotates[layer].integer(0, 1) == 0) without.push_back(layer);
  }
  return without;
}

// Unless layer_types says otherwise, a window is for the layers without RoPE.
std::optional<SlidingWindow> read_window(const JsonField& root, const ModelShape& shape) {
  const JsonField tokens = root["sliding_window"];
  const JsonField types = root["layer_types"];
  const bool used = tokens.present() && config_json::flag_or(root["use_sliding_window"], false);
  std::vector<int64_t> full;
  if (types.present()) full = config_json::read_full_layers(types, shape.layers);
  for (int64_t layer = 0; !types.present() && layer < shape.layers; ++layer) {
    if (!used || !std::ranges::binary_search(shape.layers_without_rope, layer)) full.push_back(layer);
  }
  if (std::ssize(full) == shape.layers) return std::nullopt;
  if (!used) types.refuse("sliding_attention needs a sliding_window and use_sliding_window; set both");
  return window_except(tokens.integer(1, most::count), full, shape.layers);
}

ModelShape read_smollm3(const JsonField& root) {
  ModelShape shape = read_llama_config(root, {.arch = "smollm3",
                                              .hidden = 2048,
                                              .layers = 36,
                                              .heads = 16,
                                              .kv_heads = 4,
                                              .ffn = 11008,
                                              .vocab = 128256,
                                              .positions = 32768,
                                              .tie_embeddings = true,
                                              .rope_theta = usual_theta,
                                              .norm_eps = 1e-6});
  shape.layers_without_rope = read_layers_without_rope(root, shape.layers);
  shape.window = read_window(root, shape);
  return shape;
}

void write_smollm3(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  config_json::write_layered_window(shape, root);
  for (int64_t layer = 0; layer < shape.layers; ++layer)
    root["no_rope_layers"].push_back(std::ranges::binary_search(shape.layers_without_rope, layer) ? 0 : 1);
}

}  // namespace

Family smollm3_family() {
  Family family = llama_family();
  family.name = "smollm3";
  family.title = "SmolLM3";
  family.ties_embeddings = true;
  family.features = {"sliding_window", "full_attention_layers", "layers_without_rope"};
  family.fill_keys = fill_smollm3;
  family.model_class = "SmolLM3ForCausalLM";
  family.special_ids = {{"bos_token_id", 128000}, {"eos_token_id", 128001}, {"pad_token_id", 128004}};
  family.read_config = read_smollm3;
  family.write_config = write_smollm3;
  return family;
}

}  // namespace braid
