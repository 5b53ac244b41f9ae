#include <cmath>

#include <braid/models/models.h>
#include "models/nn/block.h"
#include "parallel/tensor/embedding.h"
#include "parallel/tensor/output_head.h"

namespace braid {
namespace {

Norm layer_norm(const ModelRecipe& recipe, const std::string& name) {
  const auto vector = [&](const char* kind, float value) {
    return Parameter(recipe.split.tokenwise(ModelRecipe::vector(name + kind, recipe.shape.hidden, value)));
  };
  return {recipe.shape.norm_eps, vector(".weight", 1), vector(".bias", 0)};
}

GlobalTensor conv1d_weight(const ModelRecipe& recipe, const std::string& name, int64_t outputs, int64_t inputs) {
  GlobalTensor weight = recipe.matrix(name + ".weight", outputs, inputs);
  weight.transposed = true;
  return weight;
}

/// A projection from the hidden state to `sections` runs of `width` values, of each of which this rank has `share`.
ColumnLinear gpt2_spread(const ModelRecipe& recipe, const std::string& name, int sections, int64_t width, Range share) {
  const GlobalTensor weight = conv1d_weight(recipe, name, sections * width, recipe.shape.hidden);
  const GlobalTensor bias = ModelRecipe::vector(name + ".bias", sections * width, 0);
  std::vector<Piece> weights;
  std::vector<Piece> biases;
  for (int section = 0; section < sections; ++section) {
    weights.push_back(TensorSplit::rows(weight, share.shifted(section * width)));
    biases.push_back(TensorSplit::rows(bias, share.shifted(section * width)));
  }
  return ColumnLinear(Parameter(std::move(weights)), Parameter(std::move(biases)));
}

/// The projection back. It starts smaller, so that the residual stream's variance does not grow with depth.
RowLinear gpt2_combine(const ModelRecipe& recipe, const std::string& name, int64_t width, Range share) {
  GlobalTensor weight = conv1d_weight(recipe, name, recipe.shape.hidden, width);
  weight.init.deviation /= std::sqrt(static_cast<float>(2 * recipe.shape.layers));
  const GlobalTensor bias = ModelRecipe::vector(name + ".bias", recipe.shape.hidden, 0);
  return {Parameter(TensorSplit::columns(weight, share)), Parameter(recipe.split.replicated(bias)),
          recipe.dropout(name)};
}

std::unique_ptr<Block> gpt2_block(const ModelRecipe& recipe, const std::string& name) {
  const ModelShape& shape = recipe.shape;
  const Range heads = recipe.split.share(shape.heads).scaled(shape.head_size);
  const Range channels = recipe.split.share(shape.ffn);
  SelfAttention attention{
      .norm = layer_norm(recipe, name + ".ln_1"),
      .qkv = gpt2_spread(recipe, name + ".attn.c_attn", 3, shape.hidden, heads),
      .output = gpt2_combine(recipe, name + ".attn.c_proj", shape.hidden, heads),
      .runs = recipe.attention_shapes(),
  };
  FeedForward feed_forward{
      .norm = layer_norm(recipe, name + ".ln_2"),
      .up = gpt2_spread(recipe, name + ".mlp.c_fc", 1, shape.ffn, channels),
      .down = gpt2_combine(recipe, name + ".mlp.c_proj", shape.ffn, channels),
      .activation = FeedForward::Activation::gelu,
  };
  return std::make_unique<Block>(std::move(attention), std::move(feed_forward), recipe.context());
}

}  // namespace

Model make_gpt2(const ModelRecipe& recipe) {
  const ModelShape& shape = recipe.shape;
  const auto tokens = recipe.vocabulary_table("transformer.wte.weight");
  const GlobalTensor positions = recipe.matrix("transformer.wpe.weight", shape.positions, shape.hidden);

  Model model;
  model.layers.push_back(std::make_unique<Embedding>(tokens, Parameter(recipe.split.replicated(positions)),
                                                     recipe.dropout("transformer.wte")));
  for (int64_t i = 0; i < shape.layers; ++i)
    model.layers.push_back(gpt2_block(recipe, "transformer.h." + std::to_string(i)));
  model.head = std::make_unique<OutputHead>(layer_norm(recipe, "transformer.ln_f"),
                                            shape.tie_embeddings ? tokens : recipe.vocabulary_table("lm_head.weight"));
  return model;
}

}  // namespace braid
