// Llama: RMS norms, rotary positions, grouped-query attention and SwiGLU, with no biases.

#include "models/families/llama.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <nlohmann/json.hpp>

#include "models/config_json.h"
#include "models/nn/attention.h"
#include "models/nn/feed_forward.h"
#include "parallel/tensor/vocabulary.h"

namespace braid {
namespace {

/// `hold` says how the tensor ranks hold the gain.
Norm rms_norm(const ModelRecipe& recipe, const std::string& name, int64_t width,
              Piece (TensorSplit::*hold)(const GlobalTensor&) const) {
  const float offset = family_of(recipe.shape).gains_less_one ? 1 : 0;
  const GlobalTensor gain = ModelRecipe::vector(name + ".weight", width, 1 - offset);
  return {recipe.shape.norm_eps, Parameter((recipe.split.*hold)(gain)), std::nullopt, offset};
}

Norm rms_norm(const ModelRecipe& recipe, const std::string& name) {
  return rms_norm(recipe, name, recipe.shape.hidden, &TensorSplit::tokenwise);
}

/// This rank's `share` of a projection from the hidden state to `width` values.
Piece spread(const ModelRecipe& recipe, const std::string& name, int64_t width, Range share) {
  return TensorSplit::rows(recipe.matrix(name + ".weight", width, recipe.shape.hidden), share);
}

/// The projection back. `norm` names the one after it, in the families that have that.
ResidualProjection combine(const ModelRecipe& recipe, const std::string& name, int64_t width, Range share,
                           const std::string& norm) {
  const Parameter weight(TensorSplit::columns(recipe.matrix(name + ".weight", recipe.shape.hidden, width), share));
  if (!family_of(recipe.shape).output_norms) return {RowLinear(weight, std::nullopt, recipe.dropout(name))};
  return {RowLinear(weight, std::nullopt, {}), rms_norm(recipe, norm), recipe.dropout(name)};
}

/// From one tensor with all queries, then all keys, then all values. All pieces of a tensor are held alike, so where
/// ranks share a KV head, the gradients of the queries are summed over the ranks too.
ColumnLinear fused_queries_keys_values(const ModelRecipe& recipe, const std::string& name) {
  const ModelShape& shape = recipe.shape;
  const int64_t width = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
  std::vector<Piece> weights;
  for (const HeadRun& run : recipe.head_runs()) {
    const auto add = [&](Range heads, bool owner) {
      const Piece weight = spread(recipe, name + ".qkv_proj", width, heads.scaled(shape.head_size));
      weights.push_back({weight.tensor, weight.box, owner, run.holders});
    };
    add(run.queries, /*owner=*/true);
    for (const int64_t first : {shape.heads, shape.heads + shape.kv_heads}) add(run.keys.shifted(first), run.owner);
  }
  return ColumnLinear(Parameter(std::move(weights)));
}

ColumnLinear queries_keys_values(const ModelRecipe& recipe, const std::string& name) {
  const ModelShape& shape = recipe.shape;
  if (family_of(shape).fused_projections) return fused_queries_keys_values(recipe, name);
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  const auto add = [&](const char* kind, int64_t heads, Range share, bool owner, Holders holders) {
    const int64_t width = heads * shape.head_size;
    const Piece weight = spread(recipe, name + kind, width, share.scaled(shape.head_size));
    weights.push_back({weight.tensor, weight.box, owner, holders});
    biases.push_back({ModelRecipe::vector(name + kind + ".bias", width, 0), {weight.box.rows, {0, 1}}, owner, holders});
  };
  for (const HeadRun& run : recipe.head_runs()) {
    add(".q_proj", shape.heads, run.queries, /*owner=*/true, Holders::one);
    for (const char* kind : {".k_proj", ".v_proj"}) add(kind, shape.kv_heads, run.keys, run.owner, run.holders);
  }
  if (!family_of(shape).qkv_bias) return ColumnLinear(Parameter(std::move(weights)));
  return ColumnLinear(Parameter(std::move(weights)), Parameter(std::move(biases)));
}

std::optional<HeadNorms> head_norms(const ModelRecipe& recipe, const std::string& name) {
  if (!family_of(recipe.shape).head_norms) return std::nullopt;
  const auto norm = [&](const char* kind) {
    return rms_norm(recipe, name + kind, recipe.shape.head_size, &TensorSplit::headwise);
  };
  return HeadNorms{norm(".q_norm"), norm(".k_norm")};
}

ColumnLinear gate_and_up(const ModelRecipe& recipe, const std::string& name, Range channels) {
  const int64_t ffn = recipe.shape.ffn;
  if (family_of(recipe.shape).fused_projections) {
    return ColumnLinear(Parameter({spread(recipe, name + ".gate_up_proj", 2 * ffn, channels),
                                   spread(recipe, name + ".gate_up_proj", 2 * ffn, channels.shifted(ffn))}));
  }
  return ColumnLinear(Parameter(
      {spread(recipe, name + ".gate_proj", ffn, channels), spread(recipe, name + ".up_proj", ffn, channels)}));
}

std::unique_ptr<Block> block(const ModelRecipe& recipe, int64_t layer, std::shared_ptr<RotaryTable> rotary) {
  const ModelShape& shape = recipe.shape;
  const Family& family = family_of(shape);
  const std::string name = "model.layers." + std::to_string(layer);
  // In a Llama, the norm "after attention" is the one that starts the feed-forward layer.
  const std::string after_attention = name + ".post_attention_layernorm";
  const Range heads = recipe.split.share(shape.heads).scaled(shape.head_size);
  const Range channels = recipe.split.share(shape.ffn);
  AttentionParts attention{
      .qkv = {rms_norm(recipe, name + ".input_layernorm"), queries_keys_values(recipe, name + ".self_attn")},
      .runs = recipe.attention_shapes(),
      .head_norms = head_norms(recipe, name + ".self_attn"),
      .rotary = std::move(rotary),
      .output = combine(recipe, name + ".self_attn.o_proj", shape.heads * shape.head_size, heads, after_attention),
      .context = recipe.context(shape.window_of(layer)),
      .window = shape.window_of(layer),
  };
  FeedForwardParts feed_forward{
      .up = {rms_norm(recipe, family.output_norms ? name + ".pre_feedforward_layernorm" : after_attention),
             gate_and_up(recipe, name + ".mlp", channels)},
      .activation = family.gelu_gate ? FeedForwardParts::Activation::geglu : FeedForwardParts::Activation::swiglu,
      .down = combine(recipe, name + ".mlp.down_proj", shape.ffn, channels, name + ".post_feedforward_layernorm"),
  };
  return std::make_unique<Block>(make_sublayer(std::move(attention)), make_sublayer(std::move(feed_forward)));
}

// SwiGLU has three matrices where GPT-2 has two, so 8/3 x hidden gives the same parameters. Llama rounds that up to a
// multiple of 256; narrow models take a finer step, which keeps them within 10% of it.
int64_t swiglu_ffn(int64_t hidden) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(hidden / 4)));
  return round_up(ceil_div(8 * hidden, 3), std::clamp<int64_t>(step, 1, 256));
}

ModelShape read_llama(const JsonField& root) {
  return read_llama_config(root, {.arch = "llama",
                                  .hidden = 4096,
                                  .layers = 32,
                                  .heads = 32,
                                  .ffn = 11008,
                                  .vocab = 32000,
                                  .positions = 2048,
                                  .norm_eps = 1e-6});
}

}  // namespace

Model make_llama(const ModelRecipe& recipe) {
  const ModelShape& shape = recipe.shape;
  const auto tokens = recipe.vocabulary_table("model.embed_tokens.weight");
  const auto rotary = rotary_tables(recipe.sequence, shape);
  const float scale = family_of(shape).scaled_embedding ? std::sqrt(static_cast<float>(shape.hidden)) : 1;

  Model model;
  model.layers.push_back(
      std::make_unique<Embedding>(tokens, std::nullopt, recipe.dropout("model.embed_tokens"), scale));
  for (int64_t i = 0; i < shape.layers; ++i) model.layers.push_back(block(recipe, i, rotary[i]));
  model.head = std::make_unique<OutputHead>(rms_norm(recipe, "model.norm"),
                                            shape.tie_embeddings ? tokens : recipe.vocabulary_table(output_head_name));
  return model;
}

ModelShape read_llama_config(const JsonField& root, const ModelShape& defaults) {
  config_json::require_activation(root["hidden_act"], {"silu", "swish"});
  if (!family_of(defaults).qkv_bias)
    config_json::require_flag(root["attention_bias"], false, "attention biases in this family");
  config_json::require_flag(root["mlp_bias"], false, "MLP biases in this family");
  return config_json::read_usual_keys(root, defaults);
}

void write_llama_config(const ModelShape& shape, nlohmann::json& root) {
  config_json::write_usual_keys(shape, root);
  root["hidden_act"] = "silu";
}

Family llama_family() {
  return {
      .name = "llama",
      .title = "Llama",
      .usual_ffn = swiglu_ffn,
      .model_class = "LlamaForCausalLM",
      .weight_prefix = "model.",
      .embedding = "model.embed_tokens.weight",
      .special_ids = {{"bos_token_id", 1}, {"eos_token_id", 2}},
      .read_config = read_llama,
      .write_config = write_llama_config,
      .build = make_llama,
  };
}

}  // namespace braid
