#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"

namespace braid::tokenizer {

/// Rewrites text before it is split.
class Normalizer {
 public:
  explicit Normalizer(const JsonField& field);

  /// The result is `text` or lies in `buffer`. Where the text `continues` another, nothing is done to its start.
  std::string_view apply(std::string_view text, bool continues, std::string& buffer) const;
  /// Whether a character's fate depends only on its neighbours, so that text can be cut first.
  bool is_local() const { return local_; }
  /// Whether it may remove or add characters at the start of a text.
  bool moves_start() const { return moves_start_; }

 private:
  using Step = std::function<std::string(std::string_view text, bool continues)>;

  Step read_step(const JsonField& step);

  std::vector<Step> steps_;
  bool local_ = true;
  bool moves_start_ = false;
};

}  // namespace braid::tokenizer
