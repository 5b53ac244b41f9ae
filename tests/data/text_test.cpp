#include <zlib.h>
#include <zstd.h>

#include "data/formats/record.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using namespace letters;
using namespace std::string_literals;

class Text : public DataTest {
 protected:
  Text() { use_letters(); }

  /// Each of `members` is compressed by itself.
  void write_gzip(const std::string& name, const std::vector<std::string>& members) {
    std::filesystem::remove(folder_ / name);
    for (const std::string& member : members) {
      gzFile file = gzopen((folder_ / name).c_str(), "ab1");
      gzwrite(file, member.data(), static_cast<unsigned>(member.size()));
      gzclose(file);
    }
  }

  Ids stream_in(const std::string& name, const std::string& content) {
    folder_.write(name, content);
    return stream_of({name});
  }
};

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string utf16(const std::string& text, bool big_endian) {
  std::string wide;
  for (const char letter : replaced(text, "é", "\xE9")) wide += big_endian ? "\0"s + letter : letter + "\0"s;
  return wide;
}

TEST_F(Text, EachFileAndRecordIsADocumentAndEmptyOnesAreSkipped) {
  folder_.write("d/1.txt", "abé\n");
  folder_.write("d/2.txt", "\xEF\xBB\xBF");
  folder_.write("d/3.jsonl", "{\"text\": \"x\", \"id\": 1}\n{\"text\": \"\"}\n{\"text\": \"a\\u00e9\"}\n");
  folder_.write("d/4.jsonl", "\n");
  EXPECT_EQ(stream_of({"d"}), (Ids{bos, ab, e_acute, '\n', eos, bos, 'x', eos, bos, 'a', e_acute, eos}));
  config_.data.eos_token = "<|im_end|>";
  EXPECT_EQ(stream_of({"d/1.txt"}).back(), turn_end);
  config_.data.eos_token = "7";
  EXPECT_EQ(stream_of({"d/1.txt"}).back(), 7);
  config_.data.eos_token = "<end>";
  EXPECT_TRUE(throws<ConfigError>([&] { stream_of({"d"}); }, {"data.eos_token is <end>"}));
}

TEST_F(Text, OnlyAnswersAreTargets) {
  EXPECT_EQ(stream_in("a.jsonl", R"({"prompt": "qa", "completion": "bc", "text": null})"),
            (Ids{bos, masked, masked, 'b', 'c', eos}));
  folder_.write("chat.jsonl",
                R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "ab"}]})");
  const Ids prompt = Ids{turn_start} + ids_of("user\nq") + Ids{turn_end, '\n', turn_start} + ids_of("assistant\n");
  const ReadSample chat = read(*open({"chat.jsonl"}, std::ssize(prompt) + 2).train, 0);
  EXPECT_EQ(chat.inputs, (prompt + Ids{ab, turn_end}));
  EXPECT_EQ(chat.targets, (Ids(prompt.size() - 1, masked) + Ids{ab, turn_end, masked}));
}

TEST_F(Text, RenderedTextGetsNoSecondBosOrEos) {
  for (const char* text : {"<s>x</s>", "x</s>", "<s>x", "\n<s>x</s> \r\n"}) {
    EXPECT_EQ(stream_in("a.txt", text), (Ids{bos, 'x', eos})) << text;
  }
  EXPECT_EQ(stream_in("a.txt", " x</s>y\n"), (Ids{bos, ' ', 'x', eos, 'y', '\n', eos}));
  EXPECT_EQ(stream_in("a.jsonl", R"({"prompt": "<s>q</s>", "completion": "x</s>\n"})"),
            (Ids{bos, masked, masked, 'x', eos}));
  std::string book;
  while (book.size() < 600'000) book += "one two ";
  EXPECT_TRUE(stream_in("a.txt", "<s>" + book + "</s>\n") == Ids{bos} + ids_of(book) + Ids{eos});
}

TEST_F(Text, FieldsThatAreIgnoredMayHoldAnything) {
  const std::string other = R"("other": {"text": 1, "messages": [[{"role": 2}]], "tools": [3]})";
  std::string many;
  for (int i = 0; i < 100; ++i) many += fmt::format(R"("{}": [{{}}], )", i);
  EXPECT_EQ(stream_in("a.jsonl", fmt::format(R"({{{}{}, "messages": [], "text": "x"}})", many, other)),
            (Ids{bos, 'x', eos}));
  const Ids chat = stream_in("a.jsonl", fmt::format(R"({{"messages": [{{{}"role": "assistant", {}, "content": "x",)"
                                                    R"( "tool_calls": []}}], "tools": null, "system": ""}})",
                                                    many, other));
  EXPECT_EQ(Ids(chat.end() - 3, chat.end()), (Ids{'x', turn_end, masked}));
}

TEST_F(Text, BytesAddNothingAndKeepLineEnds) {
  config_.data.tokenizer.reset();
  EXPECT_EQ(stream_in("a.jsonl", "{\"text\": \"ab\"}\n{\"prompt\": \"c\", \"completion\": \"d\"}"),
            (Ids{'a', 'b', masked, 'd'}));
  write_gzip("a.txt.gz", {"\xEF\xBB\xBFx\r\n"});
  EXPECT_EQ(text_of({"a.txt.gz"}), "\xEF\xBB\xBFx\r\n");
  folder_.write("wide.txt", "\xFF\xFE" + utf16("é\r\n", false));
  EXPECT_EQ(text_of({"wide.txt", "a.txt.gz"}), "é\n\xEF\xBB\xBFx\r\n");
  folder_.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "q"}]})");
  EXPECT_TRUE(refused("chat.jsonl", {"chat.jsonl:1", "needs a tokenizer"}));
}

// Long enough for several passages, whose cuts fall at other places in each form.
TEST_F(Text, HoweverAFileWasSavedItGivesTheSameIds) {
  for (const bool records : {false, true}) {
    std::string clean;
    Ids expected = records ? Ids{} : Ids{bos};
    for (int i = 0; clean.size() < 700'000; ++i) {
      const std::string number = std::to_string(i);
      clean += records ? R"({"prompt": ")" + number + "\", \"completion\": \"ab é\"}\n" : number + "ab é\n";
      Ids line = records ? Ids(1 + number.size(), masked) : ids_of(number);
      for (const int32_t id : line + Ids{ab, ' ', e_acute, records ? eos : '\n'}) expected.push_back(id);
    }
    if (!records) expected.push_back(eos);
    expected.front() = bos;
    const std::string windows = replaced(clean, "\n", "\r\n");
    std::vector forms{clean, "\xEF\xBB\xBF" + windows, replaced(clean, "\n", "\r"), "\xFF\xFE" + utf16(windows, false),
                      "\xFE\xFF" + utf16(clean, true)};
    if (records) forms.push_back("\n" + replaced(clean.substr(0, clean.size() - 1), "\n", "\n \n\xEF\xBB\xBF"));
    config_.data.cache_dir = folder_ / "cache";
    for (size_t i = 0; i < forms.size(); ++i) EXPECT_TRUE(stream_in("mes données", forms[i]) == expected) << i;
    write_gzip("packed.gz", {windows.substr(0, 1001), windows.substr(1001)});
    EXPECT_TRUE(stream_of({"packed.gz"}) == expected);
  }
}

TEST_F(Text, FaultsNameTheFileTheLineAndTheRemedy) {
  std::string records;
  for (int i = 0; i < 30'000; ++i) records += "{\"text\": \"fine\"}\r\n";
  const std::vector<std::array<std::string, 3>> cases{
      {R"({"text": "cut)", "broken JSON", "mend or remove"},
      {R"({"text": "a"} // b)", "// b", "mend or remove"},
      {"{\"text\": \"caf\xE9\"}", "0xE9", "iconv"},
      {R"({"content": "a"})", R"(has "content")", "rename"},
      {R"({"text": 5})", "is an integer", "make it a string"},
      {R"({"prompt": "a"})", R"(lacks "completion")", "add it"},
      {R"({"messages": [{"role": "user"}]})", R"(message 1 lacks "content")", "add it"},
      {R"({"messages": [{"role": "robot", "content": "a"}]})", "robot", "assistant"},
      {R"({"messages": [{"role": "user", "content": "a"}], "images": ["b"]})", "images", "remove"},
      {R"({"prompt": "a", "completion": "b", "label": false})", R"("label")", "remove"},
      {R"({"messages": [[]]})", "must be a list", "role"},
      {R"({"messages": "a"})", R"("messages")", "must be a list"}};
  for (const auto& [line, fault, remedy] : cases) {
    folder_.write("a.jsonl", fmt::format("{0}\n{1}\n{0}", records, line));
    EXPECT_TRUE(refused("a.jsonl", {"data.train", "a.jsonl:30002: ", fault, remedy}));
  }
  folder_.write("a.txt", replaced(records, "{", "") + "\xED\xA0\x80");
  EXPECT_TRUE(refused("a.txt", {"a.txt:30001: byte 0xED"}));
  folder_.write("a.txt", "\xFF\xFE" + utf16("one\ntwo", false) + "\x00\xDC"s);
  EXPECT_TRUE(refused("a.txt", {"a.txt:2: ", "UTF-16"}));
  for (const bool big_endian : {false, true}) {
    for (const char* name : {"a.txt", "a.jsonl"}) {
      folder_.write(name, utf16(records, big_endian));
      EXPECT_TRUE(refused(name, {name, ":1: ", "UTF-16 without a byte order mark"}));
    }
  }
  write_gzip("a.gz", {"PAR1\x15"});
  EXPECT_TRUE(refused("a.gz", {"a.gz", "Parquet"}));
  write_gzip("a.gz", {records});
  std::filesystem::resize_file(folder_ / "a.gz", std::filesystem::file_size(folder_ / "a.gz") - 9);
  EXPECT_TRUE(refused("a.gz", {"a.gz", "truncated"}));
  write_gzip("a.gz", {records});
  const std::string member = read_file(folder_ / "a.gz");
  folder_.write("a.gz", member + "?" + member.substr(1));
  EXPECT_TRUE(refused("a.gz", {"a.gz", "damaged"}));
  folder_.write("a.gz", member + std::string(100, '\0'));
  EXPECT_EQ(open({"a.gz"}, 1).train->size(), 6 * 30'000 - 1);
  write_gzip("long.gz", {records, "{\"text\": \"" + std::string(most_line_bytes, 'a')});
  EXPECT_TRUE(refused("long.gz", {"long.gz:30001: the record is longer than 64"}));
}

TEST_F(Text, ZstdIsReadInAnyFramesAndRefusedIfDamaged) {
  // A frame that is streamed keeps the window that was asked for.
  const auto frame = [](std::string_view text, int window_log) {
    const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), &ZSTD_freeCCtx);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog, window_log);
    std::string packed(ZSTD_compressBound(text.size()) + 100, '\0');
    ZSTD_inBuffer from{text.data(), text.size(), 0};
    ZSTD_outBuffer to{packed.data(), packed.size(), 0};
    ZSTD_compressStream2(context.get(), &to, &from, ZSTD_e_flush);
    EXPECT_EQ(ZSTD_compressStream2(context.get(), &to, &from, ZSTD_e_end), 0);
    return packed.substr(0, to.pos);
  };
  std::string records;
  for (int i = 0; i < 10'000; ++i) records += fmt::format("{{\"text\": \"{}\"}}\n", i * 7919 % 10'007);
  const Ids expected = stream_in("a.jsonl", records);
  const std::string skippable = "\x50\x2A\x4D\x18\2\0\0\0ab"s;
  const std::string packed = skippable + frame(records.substr(0, 1001), 28) + frame(records.substr(1001), 17);
  EXPECT_TRUE(stream_in("a.jsonl.zst", packed) == expected);
  EXPECT_EQ(stream_in("a.csv.zst", frame("text\nx\n", 17)), (Ids{bos, 'x', eos}));

  for (const std::string& damaged : {packed.substr(0, packed.size() - 1), packed + "more", packed + "\x28"s,
                                     packed.substr(0, packed.size() - 1) + static_cast<char>(~packed.back())}) {
    folder_.write("a.jsonl.zst", damaged);
    EXPECT_TRUE(refused("a.jsonl.zst", {"a.jsonl.zst", "zstd data is truncated or damaged"}));
  }
  folder_.write("a.bin.zst", frame("\1\0\2\0"s, 17));
  EXPECT_TRUE(refused("a.bin.zst", {"token ids", "unpack it first"}));
}

TEST_F(Text, RecordsOfIdsNeedNoTokenizer) {
  config_.data.tokenizer.reset();
  folder_.write("a.jsonl", R"({"input_ids": [5, 70000, 7], "labels": [-100, 70000, -100]})");
  EXPECT_EQ(stream_of({"a.jsonl"}, 70001), (Ids{5, 70000, masked}));
  EXPECT_FALSE(open({"a.jsonl"}, 2, 70001).has_text);
  EXPECT_TRUE(refused("a.jsonl", {"id 70000", "vocabulary of 256"}));
  folder_.write("a.jsonl", "{\"input_ids\": [1, 2]}\n{\"text\": \"x\"}");
  EXPECT_TRUE(refused("a.jsonl", {"a.jsonl:2", "its own file"}));
}

TEST_F(Text, AColumnThatNoRecordHasIsRefused) {
  config_.data.fields = {{"instruction", "Question"}, {"output", "Answer"}, {"system", "Persona"}};
  folder_.write("a.csv", "Question,Answer,Persona\nq,ab,\n");
  EXPECT_TRUE(open({"a.csv"}, 32).trains_chats);
  config_.data.fields["system"] = "Personna";
  EXPECT_TRUE(throws<ConfigError>([&] { open({"a.csv"}, 32); }, {"data.fields", "Personna"}));
}

TEST_F(Text, WideIdsSurviveAndMustFitTheModel) {
  config_.data.tokenizer = write_letter_tokenizer(folder_, "wide", R"(, "ß": 65536, "ü": 65600)");
  folder_.write("a.txt", "ßü");
  EXPECT_EQ(stream_of({"a.txt"}, 65601), (Ids{bos, 65536, 65600, eos}));
  EXPECT_TRUE(refused("a.txt", {"id 65600", "vocabulary of 65600"}, 65600));
}

}  // namespace
}  // namespace braid::test
