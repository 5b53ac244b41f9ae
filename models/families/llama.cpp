// Llama: RMS norms, rotary positions, grouped-query attention and SwiGLU, with no biases.

#include "models/families/llama.h"

#include <algorithm>
#include <bit>

#include <nlohmann/json.hpp>

#include "models/config_json.h"
#include "models/nn/attention.h"
#include "models/nn/feed_forward.h"
#include "parallel/tensor/vocabulary.h"

namespace braid {
namespace {

Norm rms_norm(const ModelRecipe& recipe, const std::string& name) {
  const GlobalTensor gain = ModelRecipe::vector(name + ".weight", recipe.shape.hidden, 1);
  return {recipe.shape.norm_eps, Parameter(recipe.split.tokenwise(gain))};
}

/// This rank's `share` of a projection from the hidden state to `width` values.
Piece spread(const ModelRecipe& recipe, const std::string& name, int64_t width, Range share) {
  return TensorSplit::rows(recipe.matrix(name + ".weight", width, recipe.shape.hidden), share);
}

/// The projection back.
RowLinear combine(const ModelRecipe& recipe, const std::string& name, int64_t width, Range share) {
  const GlobalTensor weight = recipe.matrix(name + ".weight", recipe.shape.hidden, width);
  return {Parameter(TensorSplit::columns(weight, share)), std::nullopt, recipe.dropout(name)};
}

ColumnLinear queries_keys_values(const ModelRecipe& recipe, const std::string& name) {
  const ModelShape& shape = recipe.shape;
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
  const auto norm = [&](const char* kind) -> Norm {
    const GlobalTensor gain = ModelRecipe::vector(name + kind + ".weight", recipe.shape.head_size, 1);
    return {recipe.shape.norm_eps, Parameter(recipe.split.headwise(gain))};
  };
  return HeadNorms{norm(".q_norm"), norm(".k_norm")};
}

std::unique_ptr<Block> block(const ModelRecipe& recipe, const std::string& name, std::shared_ptr<RotaryTable> rotary) {
  const ModelShape& shape = recipe.shape;
  const Range heads = recipe.split.share(shape.heads).scaled(shape.head_size);
  const Range channels = recipe.split.share(shape.ffn);
  AttentionParts attention{
      .qkv = {rms_norm(recipe, name + ".input_layernorm"), queries_keys_values(recipe, name + ".self_attn")},
      .runs = recipe.attention_shapes(),
      .head_norms = head_norms(recipe, name + ".self_attn"),
      .rotary = std::move(rotary),
      .output = combine(recipe, name + ".self_attn.o_proj", shape.heads * shape.head_size, heads),
      .context = recipe.context(),
  };
  FeedForwardParts feed_forward{
      .up = {rms_norm(recipe, name + ".post_attention_layernorm"),
             ColumnLinear(Parameter({spread(recipe, name + ".mlp.gate_proj", shape.ffn, channels),
                                     spread(recipe, name + ".mlp.up_proj", shape.ffn, channels)}))},
      .activation = FeedForwardParts::Activation::swiglu,
      .down = combine(recipe, name + ".mlp.down_proj", shape.ffn, channels),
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
  const auto rotary = std::make_shared<RotaryTable>(recipe.sequence, shape);

  Model model;
  model.layers.push_back(std::make_unique<Embedding>(tokens, std::nullopt, recipe.dropout("model.embed_tokens")));
  for (int64_t i = 0; i < shape.layers; ++i) {
    model.layers.push_back(block(recipe, "model.layers." + std::to_string(i), rotary));
  }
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
