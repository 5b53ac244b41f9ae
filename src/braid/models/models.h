#pragma once

#include "braid/config/model_shape.h"
#include "braid/parallel/layer.h"
#include "braid/parallel/tensor/split.h"

namespace braid {

/// What one rank of a tensor group needs to describe its part of a model.
struct ModelRecipe {
  ModelShape shape;
  int64_t sequence = 0;
  float init_deviation = 0;
  TensorSplit split;

  /// This rank's heads. The tensor degree divides both counts.
  AttentionShape local_heads() const {
    return {.heads = shape.heads / split.size, .kv_heads = shape.kv_heads / split.size, .head_size = shape.head_size};
  }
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

Model make_llama(const ModelRecipe& recipe);
Model make_gpt2(const ModelRecipe& recipe);

inline Model make_model(const ModelRecipe& recipe) {
  return recipe.shape.arch == Architecture::gpt2 ? make_gpt2(recipe) : make_llama(recipe);
}

}  // namespace braid
