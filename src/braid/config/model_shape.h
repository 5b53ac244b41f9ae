#pragma once

#include <optional>

#include "braid/config/config.h"

namespace braid {

/// All that defines a model's computation, with no default left open.
struct ModelShape {
  Architecture arch = Architecture::llama;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t ffn = 0;
  int64_t vocab = 0;
  int64_t positions = 0;  ///< GPT-2: rows of the position table. Llama: only passed on to exports.
  bool tie_embeddings = false;
  double rope_theta = 10000;
  double norm_eps = 1e-5;

  bool operator==(const ModelShape&) const = default;
};

/// The shape that `config` asks for. `stored` is that of model.from, which keys given beside it must agree with.
/// Throws ConfigError for an impossible shape, or one that data.seq_len does not fit.
ModelShape resolve_shape(const Config& config, const std::optional<ModelShape>& stored);

/// Sets every shape key of `model` that applies to the architecture.
void write_shape(ModelConfig& model, const ModelShape& shape);

}  // namespace braid
