#pragma once

#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "tests/support/files.h"

namespace braid::test {

using Ids = std::vector<int32_t>;

/// A tokenizer of tests/fixtures/tokenizers, and what the `tokenizers` library made of fixture_texts() with it.
struct Variant {
  std::vector<Ids> ids;
  std::vector<std::string> decoded;  // from the last of those
};

std::vector<std::string> fixture_texts();
Variant variant_of(const std::string& name);
/// Its tokenizer.json, after a JSON merge patch.
std::string tokenizer_json(const std::string& name, const std::string& patch = "{}");
/// Writes that into `folder` and loads it.
Tokenizer load_variant(const std::string& name, const std::string& patch = "{}",
                       const TemporaryFolder& folder = TemporaryFolder());

Ids ids_of(const Tokenizer& tokenizer, std::string_view text);

}  // namespace braid::test
