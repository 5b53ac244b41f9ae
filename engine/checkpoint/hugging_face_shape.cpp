#include "engine/checkpoint/hugging_face_shape.h"

#include <fmt/core.h>

namespace braid {
namespace {

int64_t size_or(const JsonField& field, int64_t fallback, int64_t limit = most::width) {
  return field.present() ? field.integer(1, limit) : fallback;
}
double positive_or(const JsonField& field, double fallback) { return field.present() ? field.positive() : fallback; }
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

/// The number of layers before the first with a window. All later ones must have it too.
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

std::optional<SlidingWindow> read_window(const JsonField& root, const ModelShape& shape) {
  if (shape.arch == Architecture::llama) return std::nullopt;
  const bool qwen = shape.arch != Architecture::mistral;
  const JsonField types = root["layer_types"];
  int64_t first_layer = 0;
  if (types.present()) {
    first_layer = count_full_layers(types, shape.layers);
  } else if (qwen) {
    first_layer = root["max_window_layers"].present() ? root["max_window_layers"].integer() : 28;
  }
  const JsonField tokens = root["sliding_window"];
  const bool null = !tokens.present() && !tokens.missing();
  if (null || (qwen && (!flag_or(root["use_sliding_window"], false) || first_layer >= shape.layers)))
    return std::nullopt;
  if (!qwen && first_layer > 0) unsupported(types, "a Mistral whose window leaves out layers");
  return SlidingWindow{size_or(tokens, 4096, most::count), first_layer};
}

/// Where the Llama-like families' defaults differ. Zero stands for what follows from other keys.
ModelShape llama_defaults(Architecture arch) {
  if (arch == Architecture::llama) return {.ffn = 11008, .vocab = 32000, .positions = 2048};
  if (arch == Architecture::mistral) return {.kv_heads = 8, .ffn = 14336, .vocab = 32000, .positions = 131072};
  return {.kv_heads = 32,
          .head_size = arch == Architecture::qwen3 ? 128 : 0,
          .ffn = 22016,
          .vocab = 151936,
          .positions = 32768};
}

ModelShape read_llama(const JsonField& root, Architecture arch) {
  require_activation(root["hidden_act"], {"silu", "swish"});
  if (arch != Architecture::qwen2) require_flag(root["attention_bias"], false, "attention biases in this family");
  require_flag(root["mlp_bias"], false, "MLP biases in this family");
  const ModelShape usual = llama_defaults(arch);
  const JsonField kv_heads = root["num_key_value_heads"];
  ModelShape shape{.arch = arch};
  shape.hidden = size_or(root["hidden_size"], 4096);
  shape.layers = size_or(root["num_hidden_layers"], 32, most::layers);
  shape.heads = size_or(root["num_attention_heads"], 32);
  shape.kv_heads = size_or(kv_heads, kv_heads.missing() && usual.kv_heads > 0 ? usual.kv_heads : shape.heads);
  shape.head_size = size_or(root["head_dim"], usual.head_size);
  shape.ffn = size_or(root["intermediate_size"], usual.ffn, most::ffn);
  shape.vocab = size_or(root["vocab_size"], usual.vocab, most::count);
  shape.positions = size_or(root["max_position_embeddings"], usual.positions, most::count);
  shape.tie_embeddings = flag_or(root["tie_word_embeddings"], false);
  shape.norm_eps = positive_or(root["rms_norm_eps"], 1e-6);
  read_rope(root, shape);
  shape.window = read_window(root, shape);
  if (shape.head_size == 0) {
    if (shape.hidden % shape.heads != 0)
      root["num_attention_heads"].refuse(fmt::format("must divide hidden_size, {}", shape.hidden));
    shape.head_size = shape.hidden / shape.heads;
  }
  if (shape.heads % shape.kv_heads != 0)
    kv_heads.refuse(fmt::format("must divide num_attention_heads, {}", shape.heads));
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
  shape.layers = size_or(either("num_hidden_layers", "n_layer"), 12, most::layers);
  shape.heads = shape.kv_heads = size_or(heads, 12);
  shape.head_size = shape.hidden / shape.heads;
  shape.ffn = size_or(root["n_inner"], 4 * shape.hidden, most::ffn);
  shape.vocab = size_or(root["vocab_size"], 50257, most::count);
  shape.positions = size_or(either("max_position_embeddings", "n_positions"), 1024, most::count);
  shape.tie_embeddings = flag_or(root["tie_word_embeddings"], true);
  shape.norm_eps = positive_or(root["layer_norm_epsilon"], 1e-5);
  if (shape.hidden % shape.heads != 0) heads.refuse(fmt::format("must divide n_embd, {}", shape.hidden));
  return shape;
}

Architecture read_architecture(const JsonField& type) {
  std::string known;
  for (const Family& family : families) {
    if (type.present() && type.text() == family.name) return family.arch;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.name);
  }
  type.refuse("Braid reads only these: " + known);
}

}  // namespace

ModelShape read_hugging_face_shape(const JsonField& root) {
  const Architecture arch = read_architecture(root["model_type"]);
  for (const JsonField& field : {root["quantization_config"], root["compression_config"]}) {
    if (field.present()) field.refuse("Braid does not read quantised models; use the unquantised original");
  }
  const JsonField code = root["auto_map"]["AutoModelForCausalLM"];
  if (code.present()) unsupported(code, "a model's own Python code");
  const JsonField pruned = root["pruned_heads"];
  if (pruned.present() && !pruned.members().empty()) unsupported(pruned, "pruned heads");
  require_flag(root["is_causal"], true, "bidirectional attention");
  return arch == Architecture::gpt2 ? read_gpt2(root) : read_llama(root, arch);
}

}  // namespace braid
