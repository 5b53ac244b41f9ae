// Qwen2 and Qwen2.5: a Llama whose queries, keys and values have biases.

#include "models/families/qwen2.h"

#include "models/config_json.h"

namespace braid {
namespace {

ModelShape read_qwen2(const JsonField& root) { return read_qwen_config(root, "qwen2", /*head_size=*/0); }

void write_qwen2(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  config_json::write_layered_window(shape, root);
}

}  // namespace

ModelShape read_qwen_config(const JsonField& root, std::string arch, int64_t head_size) {
  ModelShape shape = read_llama_config(root, {.arch = std::move(arch),
                                              .hidden = 4096,
                                              .layers = 32,
                                              .heads = 32,
                                              .kv_heads = 32,
                                              .head_size = head_size,
                                              .ffn = 22016,
                                              .vocab = 151936,
                                              .positions = 32768,
                                              .norm_eps = 1e-6});
  shape.window = config_json::read_layered_window(root, shape.layers);
  return shape;
}

Family qwen2_family() {
  Family family = llama_family();
  family.name = "qwen2";
  family.title = "Qwen2";
  family.qkv_bias = true;
  family.features = {"sliding_window", "full_attention_layers"};
  family.model_class = "Qwen2ForCausalLM";
  family.special_ids.clear();
  family.imposes_qwen2_tokenizer = true;
  family.read_config = read_qwen2;
  family.write_config = write_qwen2;
  return family;
}

}  // namespace braid
