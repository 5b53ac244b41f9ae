// Mistral: a Llama whose config.json may give all layers a sliding window, or some as in Ministral.

#include <nlohmann/json.hpp>

#include "models/config_json.h"
#include "models/families/llama.h"
#include "models/shape.h"

namespace braid {
namespace {

ModelShape read_mistral(const JsonField& root) {
  ModelShape shape = read_llama_config(root, {.arch = "mistral",
                                              .hidden = 4096,
                                              .layers = 32,
                                              .heads = 32,
                                              .kv_heads = 8,
                                              .ffn = 14336,
                                              .vocab = 32000,
                                              .positions = 131072,
                                              .norm_eps = 1e-6});
  const JsonField types = root["layer_types"];
  const auto full = types.present() ? config_json::read_full_layers(types, shape.layers) : std::vector<int64_t>();
  const JsonField tokens = root["sliding_window"];
  if (config_json::is_null(tokens)) return shape;
  shape.window = window_except(config_json::size_or(tokens, 4096, most::count), full, shape.layers);
  return shape;
}

void write_mistral(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  root["sliding_window"] = shape.window ? nlohmann::json(shape.window->tokens) : nullptr;  // left out, it would be 4096
  // With this key, Transformers loads the model as a Ministral.
  if (!full_layers_of(shape).empty()) config_json::write_layer_types(shape, root);
}

}  // namespace

Family mistral_family() {
  Family family = llama_family();
  family.name = "mistral";
  family.title = "Mistral";
  family.features = {"sliding_window", "full_attention_layers"};
  family.model_class = "MistralForCausalLM";
  family.read_config = read_mistral;
  family.write_config = write_mistral;
  return family;
}

}  // namespace braid
