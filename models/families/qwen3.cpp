// Qwen3: a Qwen2 that normalises each head of the queries and of the keys, and has no biases.

#include "models/families/qwen2.h"

namespace braid {

Family qwen3_family() {
  Family family = qwen2_family();
  family.name = "qwen3";
  family.title = "Qwen3";
  family.qkv_bias = false;
  family.head_norms = true;
  family.model_class = "Qwen3ForCausalLM";
  family.imposes_qwen2_tokenizer = false;
  family.read_config = [](const JsonField& root) { return read_qwen_config(root, "qwen3", /*head_size=*/128); };
  return family;
}

}  // namespace braid
