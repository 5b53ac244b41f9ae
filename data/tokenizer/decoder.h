#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/json.h"

namespace braid::tokenizer {

/// Turns tokens back into bytes, one at a time.
class Decoder {
 public:
  explicit Decoder(const JsonField& field);

  std::string decode(std::string token, bool first) const;

 private:
  std::vector<std::function<void(std::string& token, bool first)>> steps_;
};

}  // namespace braid::tokenizer
