#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "io/json.h"

struct pcre2_real_code_8;

namespace braid::tokenizer {

/// A compiled pattern, which threads may share.
class Regex {
 public:
  /// Takes {"Regex": ...} or {"String": ...}.
  explicit Regex(const JsonField& pattern);

  /// Visits the matches and the text between them in order, but nothing that is empty. `text` must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view part, bool matched)>& visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace braid::tokenizer
