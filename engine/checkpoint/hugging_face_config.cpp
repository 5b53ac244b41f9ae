#include "engine/checkpoint/hugging_face_config.h"

#include <nlohmann/json.hpp>

#include "engine/checkpoint/hugging_face_shape.h"
#include "io/folders.h"

namespace braid {
namespace {

constexpr int64_t size_limit = 1 << 20;
constexpr std::array special_id_keys{"bos_token_id", "eos_token_id", "pad_token_id"};

std::vector<int64_t> read_special_ids(const JsonField& root, const std::string& key, Architecture arch) {
  const JsonField field = root[key];
  const bool has_defaults = arch != Architecture::qwen2 && arch != Architecture::qwen3;
  if (field.missing() && has_defaults && key != "pad_token_id") {
    if (arch == Architecture::gpt2) return {50256};
    return {key == "bos_token_id" ? 1 : 2};
  }
  if (!field.present()) return {};
  std::vector<int64_t> ids;
  for (const JsonField& item : field.is_list() ? field.items() : std::vector{field}) {
    ids.push_back(item.integer(std::numeric_limits<int64_t>::min()));
  }
  return ids;
}

/// The RoPE keys are spelt as in Transformers 4, which reads no other spelling. Version 5 reads both.
nlohmann::json llama_json(const ModelShape& shape) {
  const Family& family = family_of(shape.arch);
  nlohmann::json root = {{"architectures", {std::string(family.title) + "ForCausalLM"}},
                         {"hidden_size", shape.hidden},
                         {"num_hidden_layers", shape.layers},
                         {"num_attention_heads", shape.heads},
                         {"num_key_value_heads", shape.kv_heads},
                         {"head_dim", shape.head_size},
                         {"intermediate_size", shape.ffn},
                         {"hidden_act", "silu"},
                         {"rms_norm_eps", shape.norm_eps},
                         {"rope_theta", shape.rope_theta}};
  if (shape.positions > 0) root["max_position_embeddings"] = shape.positions;
  if (const auto& scaling = shape.rope_scaling) {
    root["rope_scaling"] = {{"rope_type", "llama3"},
                            {"factor", scaling->factor},
                            {"low_freq_factor", scaling->low_freq_factor},
                            {"high_freq_factor", scaling->high_freq_factor},
                            {"original_max_position_embeddings", scaling->original_positions}};
  }
  if (shape.arch == Architecture::llama) return root;
  root["sliding_window"] = shape.window ? nlohmann::json(shape.window->tokens) : nullptr;  // left out, it would be 4096
  if (shape.arch == Architecture::mistral) return root;
  root["use_sliding_window"] = shape.window.has_value();
  root["max_window_layers"] = shape.window ? shape.window->first_layer : shape.layers;
  return root;
}

nlohmann::json gpt2_json(const ModelShape& shape) {
  nlohmann::json root = {{"architectures", {"GPT2LMHeadModel"}},
                         {"n_embd", shape.hidden},
                         {"n_layer", shape.layers},
                         {"n_head", shape.heads},
                         {"n_inner", shape.ffn},
                         {"n_positions", shape.positions},
                         {"activation_function", "gelu_new"},
                         {"layer_norm_epsilon", shape.norm_eps}};
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) root[key] = 0.0;  // as it was trained
  return root;
}

}  // namespace

HuggingFaceConfig read_hugging_face_config(const std::filesystem::path& file) {
  const JsonField root = JsonField::load(file, size_limit);
  HuggingFaceConfig config{.shape = read_hugging_face_shape(root)};
  if (const JsonField file = root["transformers_weights"]; file.present()) {
    config.weights_file = file.text();
    const bool safetensors = file.text().ends_with(".safetensors") || file.text().ends_with(".safetensors.index.json");
    if (!safetensors || !is_plain_name(file.text()))
      file.refuse("must name a safetensors file or index in the same folder");
  }
  if (const JsonField others = root["configuration_files"]; others.present())
    others.refuse("then Transformers reads another file than this; copy that one over it");
  for (const char* key : special_id_keys) {
    for (const int64_t id : read_special_ids(root, key, config.shape.arch)) {
      // Published models say "none" with -1, or keep a default that lies past their small vocabulary.
      if (Range{0, config.shape.vocab}.contains(id)) config.special_ids[key].push_back(id);
    }
  }
  return config;
}

std::string format_hugging_face_config(const HuggingFaceConfig& config, DType dtype) {
  const ModelShape& shape = config.shape;
  nlohmann::json root = shape.arch == Architecture::gpt2 ? gpt2_json(shape) : llama_json(shape);
  root["model_type"] = family_of(shape.arch).name;
  root["vocab_size"] = shape.vocab;
  root["tie_word_embeddings"] = shape.tie_embeddings;
  root["dtype"] = root["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
  for (const char* key : special_id_keys) root[key] = nullptr;  // left out, it would be the family's default
  for (const auto& [key, ids] : config.special_ids) {
    root[key] = ids.size() == 1 ? nlohmann::json(ids.front()) : nlohmann::json(ids);
  }
  return root.dump(2) + "\n";
}

std::string format_weight_index(const std::map<std::string, std::string>& files, int64_t total_bytes) {
  nlohmann::json root;
  root["metadata"]["total_size"] = total_bytes;
  root["weight_map"] = files;
  return root.dump(2) + "\n";
}

}  // namespace braid
