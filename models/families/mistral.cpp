// Mistral: a Llama whose config.json may give all layers a sliding window.

#include <nlohmann/json.hpp>

#include "models/config_json.h"
#include "models/families/llama.h"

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
  const int64_t full_layers = types.present() ? config_json::count_full_layers(types, shape.layers) : 0;
  const JsonField tokens = root["sliding_window"];
  if (config_json::is_null(tokens)) return shape;
  if (full_layers > 0) config_json::unsupported(types, "a Mistral whose window leaves out layers");
  shape.window = SlidingWindow{config_json::size_or(tokens, 4096, most::count)};
  return shape;
}

void write_mistral(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  root["sliding_window"] = shape.window ? nlohmann::json(shape.window->tokens) : nullptr;  // left out, it would be 4096
}

}  // namespace

Family mistral_family() {
  Family family = llama_family();
  family.name = "mistral";
  family.title = "Mistral";
  family.model_class = "MistralForCausalLM";
  family.read_config = read_mistral;
  family.write_config = write_mistral;
  return family;
}

}  // namespace braid
