#pragma once

#include <braid/config/model_shape.h>
#include <braid/parallel/layer.h>
#include <braid/parallel/tensor/dropout.h>
#include <braid/parallel/tensor/heads.h>

namespace braid {

/// What one rank of a tensor group needs to describe its part of a model.
struct ModelRecipe {
  ModelShape shape;  ///< The configuration's. It has no layers if that names no transformer.
  int64_t sequence = 0;
  float init_deviation = 0;
  TensorSplit split;
  float dropout_rate = 0;
  uint64_t seed = 0;

  std::vector<HeadRun> head_runs() const { return split_heads(shape.heads, shape.kv_heads, split); }
  /// One for each run, without a batch or a sequence.
  std::vector<AttentionShape> attention_shapes() const {
    std::vector<AttentionShape> shapes;
    for (const HeadRun& run : head_runs()) {
      shapes.push_back({.heads = run.queries.size(), .kv_heads = run.keys.size(), .head_size = shape.head_size});
    }
    return shapes;
  }
  /// The dropout after the module of this name.
  DropoutSite dropout(const std::string& name) const { return {dropout_rate, {seed, name + ".dropout"}}; }
  int64_t context() const { return sequence * shape.heads * shape.head_size; }

  GlobalTensor matrix(std::string name, int64_t rows, int64_t columns) const {
    return {.name = std::move(name), .rows = rows, .columns = columns, .init = {0, init_deviation}};
  }
  static GlobalTensor vector(std::string name, int64_t count, float value) {
    return {.name = std::move(name), .rows = count, .vector = true, .init = {value, 0}};
  }
  /// A table with a row for each id, split by ids.
  std::shared_ptr<Parameter> vocabulary_table(std::string name) const {
    return std::make_shared<Parameter>(
        TensorSplit::rows(matrix(std::move(name), shape.vocab, shape.hidden), split.share(shape.vocab)));
  }
};

/// Also Qwen2, Qwen3 and Mistral.
Model make_llama(const ModelRecipe& recipe);
Model make_gpt2(const ModelRecipe& recipe);

/// The configuration's transformer: an embedding, the blocks and a head.
inline Model make_model(const ModelRecipe& recipe) {
  if (recipe.shape.layers == 0) throw ConfigError("the configuration names no transformer; set model.from or a shape");
  return recipe.shape.arch == Architecture::gpt2 ? make_gpt2(recipe) : make_llama(recipe);
}

}  // namespace braid
