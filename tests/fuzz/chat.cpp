// The input is a record on one line, and then a chat template. Either is refused, or else the answers lie in order
// within the ids.

#include "data/chat/chat_template.h"
#include "data/formats/record.h"
#include "io/text_file.h"
#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  static const Tokenizer tokenizer = Tokenizer::load(write_file("tokenizer.json", R"({
      "added_tokens": [{"id": 4, "content": "<e>", "special": true}, {"id": 5, "content": "<h>", "rstrip": true}],
      "model": {"type": "BPE", "unk_token": "?", "vocab": {"?": 0, "a": 1, ":": 2, ":a": 3}, "merges": [": a"]}})"));
  if (find_broken_utf8(input) != input.npos) return;
  const size_t end = std::min(input.find('\n'), input.size());
  try {
    const Record record = RecordReader().read(input.substr(0, end));
    const Config config{
        .data = {.chat_template = write_file("t.jinja", input.substr(end)), .unrendered = Unrendered::drop}};
    const ChatTemplate::Encoded chat = ChatTemplate(tokenizer, 4, config).encode(record.chat);
    int64_t done = 0;
    for (const Range answer : chat.answers) {
      require(done <= answer.begin && answer.begin <= answer.end, "the answers are out of order");
      done = answer.end;
    }
    require(done <= std::ssize(chat.ids), "an answer ends after the ids");
  } catch (const DataError&) {
    return;
  } catch (const ConfigError&) {
    return;  // the template has spent its budget
  }
}
