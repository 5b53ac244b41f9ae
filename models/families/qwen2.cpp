// Qwen2 and Qwen2.5: a Llama whose queries, keys and values have biases.

#include "models/config_json.h"
#include "models/families/llama.h"

namespace braid {
namespace {

ModelShape read_qwen2(const JsonField& root) {
  ModelShape shape = read_llama_config(root, {.arch = "qwen2",
                                              .hidden = 4096,
                                              .layers = 32,
                                              .heads = 32,
                                              .kv_heads = 32,
                                              .ffn = 22016,
                                              .vocab = 151936,
                                              .positions = 32768,
                                              .norm_eps = 1e-6});
  shape.window = config_json::read_layered_window(root, shape.layers);
  return shape;
}

void write_qwen2(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  config_json::write_layered_window(shape, root);
}

}  // namespace

Family qwen2_family() {
  Family family = llama_family();
  family.name = "qwen2";
  family.title = "Qwen2";
  family.qkv_bias = true;
  family.model_class = "Qwen2ForCausalLM";
  family.special_ids.clear();
  family.imposes_qwen2_tokenizer = true;
  family.read_config = read_qwen2;
  family.write_config = write_qwen2;
  return family;
}

}  // namespace braid
