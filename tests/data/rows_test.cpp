// JSON and CSV as people save them.

#include "data/formats/rows.h"

#include <braid/data/write_megatron.h>
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

class Rows : public DataTest {
 protected:
  /// Each record's prompt and text, with a bar between them.
  Texts records_in(const std::string& name, const std::string& content) {
    const InputFile file = inspect_file(folder_.write(name, content), config_.data);
    const RecordReader records;
    Texts texts;
    const auto rows = open_rows(file, records);
    for (Row row; rows->next(row);) {
      read_row(row, file, records, [&](const Record& record) { texts.push_back(record.prompt + "|" + record.text); });
    }
    return texts;
  }

  void expect_refusals(const std::string& name, const std::vector<std::array<std::string, 3>>& cases) {
    for (const auto& [content, place, cause] : cases) {
      folder_.write(name, content);
      EXPECT_TRUE(refused(name, {name + place, cause})) << content.substr(0, 100);
    }
  }
};

TEST_F(Rows, JsonIsReadInAnyLayout) {
  const std::string one = R"({"text": "a \"}] \\", "other": [{"b": []}]})";
  const std::string two = "{\r\n\t\"text\":\r\n\"b\"\r\n}";
  for (const char* layout : {"{}\n{}\n", "{}{}", "{},\n{},\n", "[{},{}]", "\n[\r\n  {},\r\n  {},\r\n]\r\n",
                             "[{}][][{}]", "\xEF\xBB\xBF[{}]\n\xEF\xBB\xBF[{}]"}) {
    for (const char* name : {"a.json", "a.JSONL"}) {
      EXPECT_EQ(records_in(name, fmt::format(fmt::runtime(layout), one, two)), (Texts{"|a \"}] \\", "|b"})) << layout;
    }
  }
  EXPECT_EQ(records_in("unnamed", "[\n" + two + "]"), Texts{"|b"});
  folder_.write("a.txt", "[" + one + "]");
  EXPECT_EQ(text_of({"a.txt"}), "[" + one + "]");
}

TEST_F(Rows, BrokenJsonIsRefusedAtItsLine) {
  const std::string start = "[\n{\"text\": \"abc\"},\n";
  expect_refusals("a.json", {{start + "{\"text\": \"b\"}\n", ":1: ", "truncated"},
                             {start + "{\"text\": \"b", ":3: ", "broken JSON"},
                             {start + "{\"text\": \"b\nc\"}]", ":3: ", "broken JSON"},
                             {start + "{\"text\": \"b\",\n{\"text\": \"c\"}]", ":3: ", "broken JSON"},
                             {start + "\"b\"]", ":3: ", "must be an object"},
                             {start + "[{\"text\": \"b\"}]]", ":3: ", "must be an object"},
                             {start + "]\n]", ":4: ", "must be an object"},
                             {"{\"rows\": " + start + "{}]}", ":1: ", "\"rows\""}});
}

TEST_F(Rows, ATableGivesTheSameRecordsHoweverItWasSaved) {
  const Texts expected{"Why, 5\"?|Two\n\"lines\"; ok", "é| b"};
  const std::string why = R"("Why, 5""?")";
  const std::string two = "\"Two\n\"\"lines\"\"; ok\"";
  for (const char* layout : {
           "prompt,completion\n{},{}\né, b",
           "\xEF\xBB\xBF\"prompt\",\"completion\"\r\n{},{}\r\n\"é\",\" b\"\r\n",
           "\r\rprompt,completion\r\r{},{}\r,\r  \r\"\",\"\",\ré, b\r\r",
           "prompt;completion\nWhy, 5\"?;{1}\n;\né; b\n",
           "sep=;\r\nprompt;completion\r\n{};{}\r\né; b\r\n",
           "completion\tprompt\n{1}\t{0}\n b\té\n",
           " Prompt ,COMPLETION\u00A0,,\n{},{},,\né, b\n",
           "prompt, completion\n{}, {}\né,  b\n",
           ",id,id,prompt,,completion\n0,1,2,{},,{}\n1,,,é,, b\n",
           "Export of May\n\n\"By, us\",\nprompt,completion\n{},{}\né, b\n",
           "prompt,completion\n{},{}\n\xEF\xBB\xBFprompt,completion\né, b\n",
       }) {
    for (const char* name : {"a.csv", "a.TSV"}) {
      EXPECT_EQ(records_in(name, fmt::format(fmt::runtime(layout), why, two)), expected) << layout;
    }
  }
  EXPECT_EQ(records_in("a.csv", " prompt , completion \na, b\n"), Texts{"a| b"});
  EXPECT_EQ(records_in("a.csv", "text\na, b\n;;\n\"c,\r\nd\"\ntext\n007\n\1\\"),
            (Texts{"|a, b", "|c,\nd", "|text", "|007", "|\1\\"}));
}

TEST_F(Rows, AnAmbiguousTableIsRefusedAtItsLine) {
  const std::string start = "prompt,completion\na,\"b\nc\"\n";
  expect_refusals("a.csv", {{start + "d,e, f\n", ":4: ", "3 cells, but the header has 2"},
                            {start + "d\n", ":4: ", "1 cell, but"},
                            {"prompt,completion,\na,b,c\n", ":2: ", "3 cells"},
                            {start + "d,\"e\nf,g\n", ":4: ", "cell 2 is never closed"},
                            {start + "d,\"e\nf,\"g\"\n", ":4: ", "closed on line 5 before the cell ends"},
                            {start + "\"Hi,\" she said,e\n", ":4: ", "each quote within it twice"},
                            {start + "d,\"e\ncaf\xE9\"\n", ":5: ", "another encoding"},
                            {"text,Text\na,b\n", ":1: ", "\"text\" twice"},
                            {"Made by,us\n" + start, ":1: ", "but line 2 does; remove the title"},
                            {"Title\ntext\nabc\n", ":1: ", "remove the title"},
                            {"id,kind,body\n1,text,abc\n2,code,def\n", ":1: ", "data.fields"},
                            {"this;that\na;b\n", ":2: ", R"("this")"}});
}

// Long enough that rows of every kind straddle the blocks in which a file is read.
TEST_F(Rows, LongFilesGiveTheTokensOfJsonLines) {
  std::string lines;
  std::string array = "[";
  std::string table = "id,text\r\n";
  for (int i = 0; i < 12'000; ++i) {
    const std::string text(i == 5000 ? 200'000 : i % 23, 'a');
    lines += fmt::format("{{\"text\": \"{}\\n\\\"{}\"}}\n", text, i);
    array += fmt::format("{}{{\"text\":\"{}\\n\\\"{}\"}}", i > 0 ? "," : "", text, i);
    table += fmt::format("{1},\"{0}\r\n\"\"{1}\"\r\n", text, i);
  }
  for (const auto& [name, content] : {std::pair{"jsonl", lines}, {"json", array + "]"}, {"csv", table}}) {
    config_.data.train = {folder_.write(fmt::format("a.{}", name), content)};
    EXPECT_EQ(write_megatron(config_, folder_ / name).documents, 12'000);
    EXPECT_TRUE(read_file(folder_ / fmt::format("{}.bin", name)) == read_file(folder_ / "jsonl.bin")) << name;
  }
  expect_refusals("a.csv", {{table + "1,2,3", ":24002: ", "3 cells"}});
}

}  // namespace
}  // namespace braid::test
