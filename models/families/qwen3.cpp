// Qwen3: a Llama that normalises each head of the queries and of the keys.

#include "models/config_json.h"
#include "models/families/llama.h"

namespace braid {
namespace {

ModelShape read_qwen3(const JsonField& root) {
  ModelShape shape = read_llama_config(root, {.arch = "qwen3",
                                              .hidden = 4096,
                                              .layers = 32,
                                              .heads = 32,
                                              .kv_heads = 32,
                                              .head_size = 128,
                                              .ffn = 22016,
                                              .vocab = 151936,
                                              .positions = 32768,
                                              .norm_eps = 1e-6});
  shape.window = config_json::read_layered_window(root, shape.layers);
  return shape;
}

void write_qwen3(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  config_json::write_layered_window(shape, root);
}

}  // namespace

Family qwen3_family() {
  Family family = llama_family();
  family.name = "qwen3";
  family.title = "Qwen3";
  family.head_norms = true;
  family.model_class = "Qwen3ForCausalLM";
  family.special_ids.clear();
  family.read_config = read_qwen3;
  family.write_config = write_qwen3;
  return family;
}

}  // namespace braid
