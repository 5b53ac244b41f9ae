#include "tests/data/tokenizer/fixture.h"

#include <nlohmann/json.hpp>

namespace braid::test {
namespace {

nlohmann::json read_fixture(const std::string& name) {
  return nlohmann::json::parse(read_file(source_path("tests/fixtures/tokenizers") / (name + ".json")));
}

}  // namespace

std::vector<std::string> fixture_texts() { return read_fixture("texts"); }

Variant variant_of(const std::string& name) {
  const nlohmann::json variant = read_fixture("variants").at(name);
  return {variant.at("ids"), variant.at("decoded")};
}

std::string tokenizer_json(const std::string& name, const std::string& patch) {
  const nlohmann::json variant = read_fixture("variants").at(name);
  nlohmann::json json = read_fixture(variant.at("base"));
  json.merge_patch(variant.at("changes"));
  json.merge_patch(nlohmann::json::parse(patch));
  return json.dump();
}

Tokenizer load_variant(const std::string& name, const std::string& patch, const TemporaryFolder& folder) {
  return Tokenizer::load(folder.write("tokenizer.json", tokenizer_json(name, patch)));
}

Ids ids_of(const Tokenizer& tokenizer, std::string_view text) {
  Ids ids;
  tokenizer.encode(text, ids);
  return ids;
}

}  // namespace braid::test
