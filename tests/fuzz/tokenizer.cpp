// The input is a tokenizer.json, a form feed and a text. They are refused, or else no safe cut changes the text's ids.

#include "data/tokenizer/tokenizer.h"

#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  const std::string_view json = input.substr(0, input.find('\f'));
  const std::string_view text = input.substr(std::min(json.size() + 1, input.size()));
  try {
    const Tokenizer tokenizer = Tokenizer::load(write_file("tokenizer.json", json));
    size_t cut = tokenizer.safe_cut(text);
    std::vector<int32_t> whole;
    tokenizer.encode(text, whole);
    for (const int32_t id : whole) require(id >= 0 && id < tokenizer.vocab(), "id {} is outside the vocabulary", id);
    tokenizer.decode(whole, true);

    for (int count = 0; cut > 0 && count < 8; cut = tokenizer.safe_cut(text.substr(0, cut)), ++count) {
      std::vector<int32_t> apart;
      tokenizer.encode(text.substr(0, cut), apart);
      tokenizer.encode(text.substr(cut), apart, true);
      require(apart == whole, "a cut at byte {} changes the ids", cut);
    }
  } catch (const DataError&) {
    return;
  }
}
