#include <braid/models/models.h>
#include "models/nn/block.h"
#include "parallel/tensor/embedding.h"
#include "parallel/tensor/output_head.h"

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
  if (shape.arch != Architecture::qwen2) return ColumnLinear(Parameter(std::move(weights)));
  return ColumnLinear(Parameter(std::move(weights)), Parameter(std::move(biases)));
}

std::optional<HeadNorms> head_norms(const ModelRecipe& recipe, const std::string& name) {
  if (recipe.shape.arch != Architecture::qwen3) return std::nullopt;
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
  SelfAttention attention{
      .norm = rms_norm(recipe, name + ".input_layernorm"),
      .qkv = queries_keys_values(recipe, name + ".self_attn"),
      .output = combine(recipe, name + ".self_attn.o_proj", shape.heads * shape.head_size, heads),
      .runs = recipe.attention_shapes(),
      .rotary = std::move(rotary),
      .head_norms = head_norms(recipe, name + ".self_attn"),
  };
  FeedForward feed_forward{
      .norm = rms_norm(recipe, name + ".post_attention_layernorm"),
      .up = ColumnLinear(Parameter({spread(recipe, name + ".mlp.gate_proj", shape.ffn, channels),
                                    spread(recipe, name + ".mlp.up_proj", shape.ffn, channels)})),
      .down = combine(recipe, name + ".mlp.down_proj", shape.ffn, channels),
      .activation = FeedForward::Activation::swiglu,
  };
  return std::make_unique<Block>(std::move(attention), std::move(feed_forward), recipe.context());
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
                                            shape.tie_embeddings ? tokens : recipe.vocabulary_table("lm_head.weight"));
  return model;
}

}  // namespace braid
