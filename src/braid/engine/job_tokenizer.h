#pragma once

#include <memory>
#include <optional>

#include "braid/checkpoint/stored_model.h"
#include "braid/config/config.h"

namespace braid {

class Encoder;

/// A job's tokenizer: data.tokenizer, or else that of model.from, or else bytes.
class JobTokenizer {
 public:
  JobTokenizer() = default;
  /// Loads data.tokenizer at once, and the model's only for encoder(). `stored` may be null, and must outlive this.
  JobTokenizer(Config config, const StoredModel* stored);

  bool is_bytes() const;
  /// Empty unless data.tokenizer is a path.
  std::optional<int64_t> given_vocab() const;
  Encoder encoder() const;
  /// What a run hands on to its checkpoints and exports.
  TokenizerInfo info() const;

 private:
  Config config_;
  const StoredModel* stored_ = nullptr;
  std::shared_ptr<const Encoder> given_;
};

}  // namespace braid
