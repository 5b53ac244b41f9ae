#include <fstream>
#include <numeric>
#include <set>

#include <sys/resource.h>

#include "tests/data/fixture.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Files = DataTest;

std::string header(int id_bytes, int64_t count) {
  const bool narrow = id_bytes == 2;
  return little_endian(narrow ? 20240520 : 20240801, 4) + little_endian(narrow ? 1 : 7, 4) +
         little_endian(static_cast<uint32_t>(count), 4) + std::string(1012, '\0');
}

std::string token_file(int id_bytes, const Ids& ids) {
  std::string content = header(id_bytes, std::ssize(ids));
  for (const int32_t id : ids) content += little_endian(id, id_bytes);
  return content;
}

std::string npy_file(const std::string& type, std::string_view shape, const Ids& ids, int version = 1) {
  const std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}  \n", type, shape);
  std::string content = "\x93NUMPY" + little_endian(version, 2) + little_endian(std::ssize(text), 2 * version) + text;
  for (const int32_t id : ids) content += little_endian(id, type.back() - '0');
  return content;
}

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

TEST_F(Files, TextGivesEachByteItsValue) {
  folder_.write("a.txt", "\xC3\xA9\r\n\xF0\x9F\x99\x82");
  EXPECT_EQ(read(*open({"a.txt"}, 7).train, 0).inputs, (Ids{0xC3, 0xA9, '\r', '\n', 0xF0, 0x9F, 0x99}));
  for (const std::string text : {"\xA9 cut at both ends \xF0\x9F", "{ braces }\n", "{\"a\"} is a set\n", "PAR1 PK"}) {
    folder_.write("a.txt", text);
    EXPECT_EQ(text_of({"a.txt"}), text);
  }
}

TEST_F(Files, FoldersGlobsAndListsFormOneStream) {
  for (const auto& [name, text] : {std::pair{"d/b.txt", "B"},
                                   {"d/a.txt", "Aa"},
                                   {"d/c/deep/e.txt", "E"},
                                   {"d/z.md", "Z"},
                                   {"d/.hidden.txt", "h"},
                                   {"d/.git/x.txt", "g"},
                                   {"d/empty.bin", ""},
                                   {"d/run/log.txt", "r"}}) {
    folder_.write(name, text);
  }
  fs::create_directory_symlink(folder_ / "d", folder_ / "d/c/loop");
  config_.output = folder_ / "d/run";
  for (const char* name : {"metrics.jsonl", "config.yaml"}) folder_.write(std::string("d/earlier/") + name, "{}");
  EXPECT_EQ(text_of({"d"}), "AaBEZ");
  EXPECT_EQ(text_of({"d/*.txt"}), "AaB");
  EXPECT_EQ(text_of({"d/**/*.txt"}), "AaBE");
  EXPECT_EQ(text_of({"d/z.md", "d/empty.bin", "?/[ab].txt", "d/.hidden.txt", "d/z.md"}), "ZAaBhZ");
  EXPECT_EQ(read(*open({"d"}, 4).train, 0).targets, (Ids{'a', 'B', 'E', 'Z'}));
}

TEST_F(Files, GlobCharactersInAConfigurationsFolderAreLiteral) {
  folder_.write("run[1]*/a.txt", "right");
  folder_.write("run1/a.txt", "wrong");
  config_ = load_config(folder_.write("run[1]*/run.yaml", "data: {train: '*.txt', shuffle: false}"));
  EXPECT_EQ(text_of(std::vector(config_.data.train)), "right");
}

TEST_F(Files, MissingDataIsRefusedByName) {
  folder_.write("hidden/.a", "abc");
  folder_.write("linked/a.txt", "abc");
  fs::create_symlink("gone", folder_ / "linked/b.txt");
  config_.origins["data.train"] = "run.yaml:3";
  EXPECT_TRUE(refused("absent.txt", {"run.yaml:3: data.train", "absent.txt does not exist"}));
  EXPECT_TRUE(refused("*.txt", {"*.txt matches no file"}));
  EXPECT_TRUE(refused("hidden", {"hidden holds no files"}));
  EXPECT_TRUE(refused("linked", {"b.txt: cannot open"}));
}

TEST_F(Files, TokenFilesKeepLargeIdsUnderAnyName) {
  folder_.write("d/1.txt", token_file(2, {0, 32768, 65535}));
  folder_.write("d/2.bin", token_file(2, {}));
  folder_.write("d/3", token_file(4, {65536, 128255}));
  const ReadSample sample = read(*open({"d"}, 4, 128256).train, 0);
  EXPECT_EQ(sample.inputs, (Ids{0, 32768, 65535, 65536}));
  EXPECT_EQ(sample.targets.back(), 128255);
}

TEST_F(Files, DamagedTokenFilesAreRefusedByName) {
  const std::string good = token_file(2, {1, 2, 3, 4});
  const auto refused_as = [&](const std::string& content, std::string_view problem) {
    folder_.write("shard.bin", content);
    return refused("shard.bin", {"shard.bin", problem});
  };
  EXPECT_TRUE(refused_as(good.substr(0, 1030), "is truncated"));
  EXPECT_TRUE(refused_as(good.substr(0, 1031), "is truncated"));
  EXPECT_TRUE(refused_as(good.substr(0, 100), "is truncated"));
  EXPECT_TRUE(refused_as(good + "x", "is too long"));
  EXPECT_TRUE(refused_as(good + good, "is too long"));
  EXPECT_TRUE(refused_as(good.substr(1024), "lacks the magic number"));
  EXPECT_TRUE(refused_as("plain words", "lacks the magic number"));
  EXPECT_TRUE(refused_as(std::string(good).replace(4, 1, "\7"), "has version 7"));
}

TEST_F(Files, IdsWithoutAHeaderNeedTheirType) {
  Ids ids(40);
  std::iota(ids.begin(), ids.end(), 200);
  folder_.write("narrow.bin", token_file(2, ids).substr(1024));
  for (const char* name : {"wide.bin", "wide.npy", "wide"}) folder_.write(name, token_file(4, ids).substr(1024));
  EXPECT_TRUE(refused("narrow.bin", {"narrow.bin", "set data.token_type"}));

  config_.data.token_type = TokenType::uint16;
  EXPECT_EQ(stream_of({"narrow.bin"}), ids);
  EXPECT_TRUE(refused("wide.bin", {"wide.bin", "set it to uint32"}));
  folder_.write("odd.bin", "\1\0\2\0\3"s);
  EXPECT_TRUE(refused("odd.bin", {"5 bytes", "data.token_type"}));
  folder_.write("headed.bin", token_file(4, {1, 2, 3}));
  EXPECT_EQ(stream_of({"headed.bin"}), (Ids{1, 2, 3}));
  folder_.write("marked", "\xFF\xFEx\0y\0"s);
  EXPECT_EQ(text_of({"marked"}), "xy");
  folder_.write("a.pkl", "\1\0\2\0\3\0"s);
  EXPECT_TRUE(refused("a.pkl", {"binary data"}));

  config_.data.token_type = TokenType::uint32;
  for (const char* name : {"wide.bin", "wide.npy", "wide"}) EXPECT_EQ(stream_of({name}), ids) << name;
  EXPECT_TRUE(refused("narrow.bin", {"past the vocabulary", "check data.token_type"}));
  config_.data.packing = Packing::documents;
  EXPECT_TRUE(refused("wide.bin", {"does not mark its documents"}));
}

TEST_F(Files, NumpyArraysOfAnyIntegerTypeAreRead) {
  for (const char* type : {"|u1", "|i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8"}) {
    for (const int version : {1, 2}) {
      folder_.write("a.npy", npy_file(type, "(4,)", {5, 0, 127, 3}, version));
      EXPECT_EQ(stream_of({"a.npy"}), (Ids{5, 0, 127, 3})) << type;
    }
  }
  folder_.write("a.npy", npy_file("<i8", "(2, 3)", {1, 2, 3, 4, 5, 6}));
  config_.data.packing = Packing::documents;
  const Datasets data = open({"a.npy"}, 3);
  ASSERT_EQ(data.train->size(), 2);
  EXPECT_EQ(read(*data.train, 1).targets, (Ids{5, 6, masked}));
}

TEST_F(Files, OtherNumpyArraysAreRefusedByName) {
  const Ids ids{1, 2, 3, 4};
  std::string fortran = npy_file("<u2", "(2, 2)", ids);
  fortran.replace(fortran.find("False"), 5, "True ");
  const std::vector<std::array<std::string, 2>> cases{{npy_file("<f4", "(4,)", ids), "floats (<f4)"},
                                                      {npy_file(">u2", "(4,)", ids), "big-endian"},
                                                      {npy_file("|O8", "(4,)", ids), "Python objects"},
                                                      {npy_file("<u2", "(1, 2, 2)", ids), "3 dimensions"},
                                                      {npy_file("<u2", "()", {1}), "0 dimensions"},
                                                      {npy_file("<u2", "(5,)", ids), "truncated"},
                                                      {npy_file("<u2", "(4611686018427387904, 4)", {}), "truncated"},
                                                      {npy_file("<u2", "(3,)", ids), "more bytes after it"},
                                                      {npy_file("<u2", "(x,)", ids), "shape is damaged"},
                                                      {npy_file("<u2", "(4,)", ids).substr(0, 30), "within its header"},
                                                      {npy_file("<i2", "(4,)", {1, -100, 3, 4}), "token offset 1"},
                                                      {fortran, "Fortran"}};
  for (const auto& [content, problem] : cases) {
    folder_.write("a.npy", content);
    EXPECT_TRUE(refused("a.npy", {"a.npy", problem}));
  }
}

TEST_F(Files, WhatIsNotPlainTextIsRefused) {
  const std::vector<std::array<std::string, 3>> cases{
      {"a.txt", "\x1F\x8B\x08 more", "gzip"},
      {"a.txt", "\1\2\0\3"s, "binary"},
      {"a.dat", "\1\2\0\3"s, "data.token_type"},
      {"a.txt", "noir\ncaf\xE9 noir", ":2: byte 0xE9"},
      {"a.jsonl", "[1, 2]\n", "must be an object"},
      {"a.jsonl", "12\n", "must be an object"},
      {"a.xlsx", "PK\x03\x04", "save a workbook as CSV"},
      {"a.npy", "\x93NUMPY\x01", "NumPy"},
      {"a.bin", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [name, content, problem] : cases) {
    folder_.write(name, content);
    EXPECT_TRUE(refused(name, {name, problem}));
  }
}

TEST_F(Files, AFolderCannotMixTextAndTokens) {
  folder_.write("d/book.txt", "Once upon a time");
  folder_.write("d/shard.bin", token_file(2, {1, 2, 3}));
  EXPECT_TRUE(refused("d", {"book.txt", "shard.bin", "*.bin"}));
}

TEST_F(Files, AFolderOfShardsLeavesOutItsValidationSplit) {
  folder_.write("d/web_train_000001.bin", token_file(2, {1, 2, 3}));
  folder_.write("d/web_val_000000.bin", token_file(2, {4, 5, 6}));
  EXPECT_EQ(stream_of({"d"}), (Ids{1, 2, 3}));
}

TEST_F(Files, SaysWhetherIdsAreBytes) {
  folder_.write("a.txt", "abc");
  folder_.write("a.bin", token_file(2, {1, 2, 3}));
  EXPECT_TRUE(open({"a.bin", "a.txt"}, 2, 256).has_text);
  EXPECT_FALSE(open({"a.bin"}, 2, 256).has_text);
}

TEST_F(Files, AnIdPastTheVocabularyIsRefusedAtOpen) {
  Ids ids(200000, 99);
  ids[70000] = 100;
  ids.back() = 150;
  folder_.write("d/1.bin", token_file(2, {1, 2, 3}));
  folder_.write("d/2.bin", token_file(2, ids));
  EXPECT_TRUE(refused("d", {"2.bin: id 100 at token offset 70000 (byte 141024)", "model.vocab", "at least 151"}, 100));
  EXPECT_NO_THROW(open({"d"}, 2, 151));
  folder_.write("negative.bin", token_file(4, {1, -1, 3}));
  EXPECT_TRUE(refused("negative.bin", {"id 4294967295 at token offset 1"}));
  folder_.write("a.txt", "abcd");
  EXPECT_TRUE(refused("a.txt", {"a.txt: id 100 at token offset 3", "256"}, 100));
}

TEST_F(Files, ReadsAndChecksPastToken2To32InConstantMemory) {
  constexpr int64_t edge = int64_t{1} << 32;
  const fs::path path = folder_.write("sparse.bin", header(2, edge + 5));
  fs::resize_file(path, 1024 + 2 * edge);
  std::ofstream(path, std::ios::binary | std::ios::app) << token_file(2, {11, 12, 13, 100, 15}).substr(1024);
  const int64_t before = peak_resident_bytes();
  const Datasets data = open({"sparse.bin"}, 2, 100);
  EXPECT_EQ(data.train->size(), edge / 2 + 2);
  EXPECT_EQ(read(*data.train, edge / 2).targets, (Ids{12, 13}));
  EXPECT_TRUE(throws<DataError>([&] { read(*data.train, edge / 2 + 1); },
                                {"sparse.bin: id 100 at token offset 4294967299", "model.vocab"}));
  config_.data.shuffle = true;
  EXPECT_EQ(read(*open({"sparse.bin"}, 2, 65536).train, 0).inputs, (Ids{0, 0}));
  EXPECT_LT(peak_resident_bytes() - before, 16 << 20);
}

TEST_F(Files, AFileThatShrinksLaterFailsByName) {
  const fs::path path = folder_.write("a.txt", "abcdefg");
  const Datasets data = open({"a.txt"}, 3);
  fs::resize_file(path, 5);
  EXPECT_TRUE(throws<DataError>([&] { read(*data.train, 1); }, {"a.txt has changed"}));
}

TEST_F(Files, ThousandsOfFilesNeedFewDescriptors) {
  std::string expected;
  for (int i = 1000; i < 4000; ++i) {
    expected += static_cast<char>('a' + i % 26);
    folder_.write("d/" + std::to_string(i), expected.substr(expected.size() - 1));
  }
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit few{64, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  EXPECT_EQ(text_of({"d"}), expected);
  setrlimit(RLIMIT_NOFILE, &before);
}

TEST_F(Files, AMixtureNeedsNoDescriptorForEachSource) {
  constexpr int count = 70;  // each has five files in the cache
  std::vector<std::string> sources;
  for (int i = 0; i < count; ++i) {
    sources.push_back(fmt::format("{}.jsonl", i));
    folder_.write(sources.back(), fmt::format(R"({{"prompt": "?", "completion": "{:03}"}})", i));
  }
  config_.data.train_weights.assign(count, 1);
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit few{300, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  const Datasets data = open(sources, 3);
  std::set<Ids> answers;
  for (int i = 0; i < 4 * count; ++i) answers.insert(read(*data.train, i).targets);
  setrlimit(RLIMIT_NOFILE, &before);
  EXPECT_EQ(answers.size(), count);
}

TEST_F(Files, AnIgnoredFieldTakesNoMoreMemoryThanItsText) {
  std::string lists;
  for (int i = 0; i < 2'000'000; ++i) lists += "[],";
  folder_.write("a.jsonl", fmt::format(R"({{"other": [{}[]], "text": "abc"}})", lists));
  [[maybe_unused]] const int64_t before = peak_resident_bytes();
  EXPECT_EQ(read(*open({"a.jsonl"}, 2).train, 0).targets, ids_of("bc"));
  // Parsing the lists would take 20 times their text. Sanitizers keep freed memory, so they are not measured.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  EXPECT_LT(peak_resident_bytes() - before, 10 * std::ssize(lists));
#endif
}

}  // namespace
}  // namespace braid::test
