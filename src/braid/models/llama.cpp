#include "braid/models/block.h"
#include "braid/models/models.h"
#include "braid/parallel/tensor/embedding.h"
#include "braid/parallel/tensor/output_head.h"

namespace braid {
namespace {

Norm rms_norm(const ModelRecipe& recipe, const std::string& name) {
  const GlobalTensor gain = ModelRecipe::vector(name + ".weight", recipe.shape.hidden, 1);
  return {recipe.shape.norm_eps, Parameter(recipe.split.replicated(gain))};
}

/// This rank's part of a projection from the hidden state to `count` heads or channels of `width` values each.
Piece spread(const ModelRecipe& recipe, const std::string& name, int64_t count, int64_t width) {
  return TensorSplit::rows(recipe.matrix(name + ".weight", count * width, recipe.shape.hidden),
                           recipe.split.share(count).scaled(width));
}

/// The projection back.
RowLinear combine(const ModelRecipe& recipe, const std::string& name, int64_t count, int64_t width) {
  return RowLinear(Parameter(TensorSplit::columns(recipe.matrix(name + ".weight", recipe.shape.hidden, count * width),
                                                  recipe.split.share(count).scaled(width))));
}

std::unique_ptr<Block> block(const ModelRecipe& recipe, const std::string& name, std::shared_ptr<RotaryTable> rotary) {
  const ModelShape& shape = recipe.shape;
  SelfAttention attention{
      .norm = rms_norm(recipe, name + ".input_layernorm"),
      .qkv = ColumnLinear(Parameter({spread(recipe, name + ".self_attn.q_proj", shape.heads, shape.head_size),
                                     spread(recipe, name + ".self_attn.k_proj", shape.kv_heads, shape.head_size),
                                     spread(recipe, name + ".self_attn.v_proj", shape.kv_heads, shape.head_size)})),
      .output = combine(recipe, name + ".self_attn.o_proj", shape.heads, shape.head_size),
      .heads = recipe.local_heads(),
      .rotary = std::move(rotary),
  };
  FeedForward feed_forward{
      .norm = rms_norm(recipe, name + ".post_attention_layernorm"),
      .up = ColumnLinear(Parameter({spread(recipe, name + ".mlp.gate_proj", shape.ffn, 1),
                                    spread(recipe, name + ".mlp.up_proj", shape.ffn, 1)})),
      .down = combine(recipe, name + ".mlp.down_proj", shape.ffn, 1),
      .activation = FeedForward::Activation::swiglu,
  };
  return std::make_unique<Block>(std::move(attention), std::move(feed_forward), recipe.context());
}

}  // namespace

Model make_llama(const ModelRecipe& recipe) {
  const ModelShape& shape = recipe.shape;
  const auto tokens = recipe.vocabulary_table("model.embed_tokens.weight");
  const auto rotary = std::make_shared<RotaryTable>(recipe.sequence, shape.head_size, shape.rope_theta);

  Model model;
  model.layers.push_back(std::make_unique<Embedding>(tokens));
  for (int64_t i = 0; i < shape.layers; ++i) {
    model.layers.push_back(block(recipe, "model.layers." + std::to_string(i), rotary));
  }
  model.head = std::make_unique<OutputHead>(rms_norm(recipe, "model.norm"),
                                            shape.tie_embeddings ? tokens : recipe.vocabulary_table("lm_head.weight"));
  return model;
}

}  // namespace braid
