#include "braid/checkpoint/hugging_face_config.h"

#include <nlohmann/json.hpp>

#include "braid/core/check.h"
#include "braid/core/json.h"

namespace braid {
namespace {

constexpr std::array special_id_keys{"bos_token_id", "eos_token_id", "pad_token_id"};

// Values, with Transformers' defaults. The bound on sizes keeps their products within 64 bits.

int64_t size_or(const JsonField& field, int64_t fallback) {
  return field.present() ? field.integer(1, std::numeric_limits<int32_t>::max()) : fallback;
}
double number_or(const JsonField& field, double fallback) { return field.present() ? field.number() : fallback; }
bool flag_or(const JsonField& field, bool fallback) { return field.present() ? field.flag() : fallback; }

[[noreturn]] void unsupported(const JsonField& field, std::string_view feature) {
  field.refuse(fmt::format("Braid does not implement {}; use a model without that", feature));
}

void require_flag(const JsonField& field, bool usual, std::string_view otherwise) {
  if (flag_or(field, usual) != usual) unsupported(field, otherwise);
}

void require_activation(const JsonField& field, std::initializer_list<std::string_view> names) {
  if (!field.present() || std::ranges::count(names, field.text()) > 0) return;
  field.refuse(fmt::format("Braid implements only {} for this model_type", *names.begin()));
}

/// Transformers 4 has rope_theta and rope_scaling at the top. Transformers 5 has both within rope_parameters.
double read_rope_theta(const JsonField& root) {
  const std::array sections{root["rope_scaling"], root["rope_parameters"]};
  for (const JsonField& section : sections) {
    for (const JsonField& type : {section["rope_type"], section["type"]}) {
      if (type.present() && type.text() != "default") unsupported(type, "RoPE scaling");
    }
    if (number_or(section["factor"], 1) != 1) unsupported(section["factor"], "RoPE scaling");
  }
  std::optional<double> theta;
  for (const JsonField& section : {root, sections[0], sections[1]}) {
    const JsonField share = section["partial_rotary_factor"];
    if (number_or(share, 1) != 1) unsupported(share, "RoPE on part of a head");
    const JsonField field = section["rope_theta"];
    if (!field.present()) continue;
    if (theta && *theta != field.number()) {
      field.refuse(fmt::format("the file also sets rope_theta to {}; remove the wrong one", *theta));
    }
    theta = field.number();
    if (*theta == 0) field.refuse("must be positive");
  }
  return theta.value_or(10000);
}

ModelShape read_llama(const JsonField& root) {
  require_activation(root["hidden_act"], {"silu"});
  require_flag(root["attention_bias"], false, "attention biases in Llama");
  require_flag(root["mlp_bias"], false, "MLP biases in Llama");
  ModelShape shape{.arch = Architecture::llama};
  shape.hidden = size_or(root["hidden_size"], 4096);
  shape.layers = size_or(root["num_hidden_layers"], 32);
  shape.heads = size_or(root["num_attention_heads"], 32);
  shape.kv_heads = size_or(root["num_key_value_heads"], shape.heads);
  shape.head_size = size_or(root["head_dim"], shape.hidden / shape.heads);
  shape.ffn = size_or(root["intermediate_size"], 11008);
  shape.vocab = size_or(root["vocab_size"], 32000);
  shape.positions = size_or(root["max_position_embeddings"], 2048);
  shape.tie_embeddings = flag_or(root["tie_word_embeddings"], false);
  shape.rope_theta = read_rope_theta(root);
  shape.norm_eps = number_or(root["rms_norm_eps"], 1e-6);
  if (!root["head_dim"].present() && shape.hidden % shape.heads != 0) {
    root["num_attention_heads"].refuse(fmt::format("must divide hidden_size, {}", shape.hidden));
  }
  if (shape.heads % shape.kv_heads != 0) {
    root["num_key_value_heads"].refuse(fmt::format("must divide num_attention_heads, {}", shape.heads));
  }
  return shape;
}

ModelShape read_gpt2(const JsonField& root) {
  require_activation(root["activation_function"], {"gelu_new", "gelu_pytorch_tanh"});
  require_flag(root["scale_attn_weights"], true, "unscaled attention");
  require_flag(root["scale_attn_by_inverse_layer_idx"], false, "attention scaled by layer");
  require_flag(root["add_cross_attention"], false, "cross-attention");
  // Transformers lets the names that other families use override GPT-2's own.
  const auto either = [&](const char* common, const char* own) { return root[root[common].present() ? common : own]; };
  const JsonField heads = either("num_attention_heads", "n_head");
  ModelShape shape{.arch = Architecture::gpt2};
  shape.hidden = size_or(either("hidden_size", "n_embd"), 768);
  shape.layers = size_or(either("num_hidden_layers", "n_layer"), 12);
  shape.heads = shape.kv_heads = size_or(heads, 12);
  shape.head_size = shape.hidden / shape.heads;
  shape.ffn = size_or(root["n_inner"], 4 * shape.hidden);
  shape.vocab = size_or(root["vocab_size"], 50257);
  shape.positions = size_or(either("max_position_embeddings", "n_positions"), 1024);
  shape.tie_embeddings = flag_or(root["tie_word_embeddings"], true);
  shape.norm_eps = number_or(root["layer_norm_epsilon"], 1e-5);
  if (shape.hidden % shape.heads != 0) heads.refuse(fmt::format("must divide n_embd, {}", shape.hidden));
  return shape;
}

ModelShape read_shape(const JsonField& root) {
  const JsonField type = root["model_type"];
  if (!type.present() || (type.text() != "llama" && type.text() != "gpt2")) {
    type.refuse("Braid reads only \"llama\" and \"gpt2\" models");
  }
  for (const JsonField& field : {root["quantization_config"], root["compression_config"]}) {
    if (field.present()) field.refuse("Braid does not read quantised models; use the unquantised original");
  }
  const JsonField code = root["auto_map"]["AutoModelForCausalLM"];
  if (code.present()) unsupported(code, "a model's own Python code");
  const JsonField pruned = root["pruned_heads"];
  if (pruned.present() && !pruned.members().empty()) unsupported(pruned, "pruned heads");
  require_flag(root["is_causal"], true, "bidirectional attention");
  return type.text() == "llama" ? read_llama(root) : read_gpt2(root);
}

std::vector<int64_t> read_special_ids(const JsonField& root, const std::string& key, Architecture arch) {
  const JsonField field = root[key];
  if (field.missing() && key != "pad_token_id") {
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

}  // namespace

HuggingFaceConfig read_hugging_face_config(const std::filesystem::path& file) {
  const JsonField root = JsonField::load(file);
  HuggingFaceConfig config{.shape = read_shape(root)};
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
  nlohmann::json root;
  switch (shape.arch) {
    case Architecture::llama:
      root = {{"model_type", "llama"},
              {"architectures", {"LlamaForCausalLM"}},
              {"hidden_size", shape.hidden},
              {"num_hidden_layers", shape.layers},
              {"num_attention_heads", shape.heads},
              {"num_key_value_heads", shape.kv_heads},
              {"head_dim", shape.head_size},
              {"intermediate_size", shape.ffn},
              {"hidden_act", "silu"},
              {"rms_norm_eps", shape.norm_eps},
              {"rope_theta", shape.rope_theta}};  // version 5 reads this spelling too, and version 4 no other
      if (shape.positions > 0) root["max_position_embeddings"] = shape.positions;
      break;
    case Architecture::gpt2:
      root = {{"model_type", "gpt2"},
              {"architectures", {"GPT2LMHeadModel"}},
              {"n_embd", shape.hidden},
              {"n_layer", shape.layers},
              {"n_head", shape.heads},
              {"n_inner", shape.ffn},
              {"n_positions", shape.positions},
              {"activation_function", "gelu_new"},
              {"layer_norm_epsilon", shape.norm_eps}};
      for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) root[key] = 0.0;  // as it was trained
      break;
  }
  root["vocab_size"] = shape.vocab;
  root["tie_word_embeddings"] = shape.tie_embeddings;
  root["dtype"] = root["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : "float32";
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
