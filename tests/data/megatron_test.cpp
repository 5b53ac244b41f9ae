#include <fstream>

#include <braid/data/write_megatron.h>
#include "io/folders.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using namespace letters;
using namespace std::string_literals;
using Megatron = DataTest;
using Numbers = std::vector<int64_t>;

std::string array_of(const Numbers& numbers, int bytes) {
  std::string content;
  for (const int64_t number : numbers) content += little_endian(number, bytes);
  return content;
}

std::string index_of(int type, int id_bytes, const Numbers& lengths, const Numbers& boundaries) {
  Numbers starts;
  for (int64_t i = 0, start = 0; i < std::ssize(lengths); start += lengths[i++] * id_bytes) starts.push_back(start);
  return "MMIDIDX\0\0"s + little_endian(1, 8) + little_endian(type, 1) +
         array_of({std::ssize(lengths), std::ssize(boundaries)}, 8) + array_of(lengths, 4) + array_of(starts, 8) +
         array_of(boundaries, 8);
}

TEST_F(Megatron, EveryTypeIsReadUnderAnyOfItsNames) {
  for (const auto& [type, bytes, largest] :
       {std::array{1, 1, 255}, {2, 1, 127}, {3, 2, 32767}, {8, 2, 65535}, {4, 4, 128255}, {5, 8, 65536}}) {
    folder_.write("d/a.v1.bin", array_of({1, 2, largest, 4}, bytes));
    folder_.write("d/a.v1.idx", index_of(type, bytes, {3, 1}, {0, 1, 2}));
    for (const char* name : {"d", "d/a.v1", "d/a.v1.bin", "d/a.v1.idx", "d/a.*"}) {
      EXPECT_EQ(stream_of({name}, 128256), (Ids{1, 2, largest, 4})) << type << name;
    }
    EXPECT_TRUE(refused("d", {"a.v1.bin: id", "at token offset 2"}, largest));
  }
  folder_.write("a.bin", array_of({1, -2, 3}, 2));
  folder_.write("a.idx", index_of(3, 2, {3}, {0, 1}));
  EXPECT_TRUE(refused("a", {"at token offset 1"}, 128256));
}

TEST_F(Megatron, DocumentsMayHaveManySequencesOrNone) {
  folder_.write("a.bin", "abcdefg");
  folder_.write("a.idx", index_of(1, 1, {2, 2, 0, 3}, {0, 2, 2, 3, 4}));
  config_.data.packing = Packing::documents;
  const ReadSample sample = read(*open({"a"}, 5).train, 0);
  EXPECT_EQ(sample.targets, ids_of("bcdfg"));
  EXPECT_EQ(sample.positions, (Ids{0, 1, 2, 0, 1}));
}

TEST_F(Megatron, DamageIsRefusedByName) {
  config_.data.packing = Packing::documents;
  const std::string good = index_of(1, 1, {2, 2}, {0, 1, 2});
  const std::vector<std::array<std::string, 3>> cases{
      {"abc", good, "a.bin is truncated"},
      {"", good, "a.bin is truncated"},
      {"abcde", good, "a.bin is too long"},
      {"abcd", good.substr(0, 20), "a.idx is truncated"},
      {"abcd", good.substr(0, good.size() - 1), "a.idx is truncated"},
      {"abcd", std::string(good).replace(18, 8, little_endian(int64_t{1} << 62, 8)), "a.idx is truncated"},
      {"abcd", "X" + good.substr(1), "a.idx lacks the magic"},
      {"abcd", index_of(7, 1, {2, 2}, {0, 1, 2}), "a.idx has type 7"},
      {"abcd", index_of(1, 1, {2, 2}, {0, 2, 1}), "a.idx is damaged"},
      {"abcd", index_of(1, 1, {2, 2}, {0, 1, 9}), "a.idx is damaged"}};
  for (const auto& [tokens, index, fault] : cases) {
    folder_.write("a.bin", tokens);
    folder_.write("a.idx", index);
    EXPECT_TRUE(refused("a", {fault}));
  }
  std::filesystem::remove(folder_ / "a.bin");
  EXPECT_TRUE(refused("a", {"a.bin: cannot open"}));
}

TEST_F(Megatron, ADocumentPastToken2To32IsRead) {
  constexpr int64_t quarter = int64_t{1} << 30;
  std::filesystem::resize_file(folder_.write("a.bin", ""), 8 * quarter);
  std::ofstream(folder_ / "a.bin", std::ios::binary | std::ios::app) << array_of({7, 8, 9}, 2);
  folder_.write("a.idx", index_of(8, 2, {quarter, quarter, quarter, quarter, 3}, {0, 4, 5}));
  EXPECT_EQ(read(*open({"a"}, 2, 65536).train, 2 * quarter).targets, (Ids{8, 9}));
  config_.data.packing = Packing::documents;
  const Datasets packed = open({"a"}, 1 << 20, 65536);
  ASSERT_EQ(packed.train->size(), 4097);
  EXPECT_EQ(read(*packed.train, 4096).targets, (Ids{8, 9} + Ids((1 << 20) - 2, masked)));
}

TEST_F(Megatron, IsWrittenByteForByteAndNeverOverwritten) {
  use_letters();
  config_.data.train = {folder_.write("a.txt", "abc"), folder_.write("b.jsonl", R"({"text": "d"})")};
  EXPECT_EQ(write_megatron(config_, folder_ / "out/a.v1").tokens, 7);
  EXPECT_EQ(read_file(folder_ / "out/a.v1.bin"), array_of({bos, ab, 'c', eos, bos, 'd', eos}, 2));
  EXPECT_EQ(read_file(folder_ / "out/a.v1.idx"), index_of(8, 2, {4, 3}, {0, 1, 2}));
  EXPECT_TRUE(throws<ConfigError>([&] { write_megatron(config_, folder_ / "out/a.v1"); }, {"never overwritten"}));
  folder_.write("b.jsonl", "{\"text\": \"d\"}\n{\"prompt\": \"a\", \"completion\": \"b\"}");
  EXPECT_TRUE(throws<DataError>([&] { write_megatron(config_, folder_ / "out/b"); }, {"b.jsonl:2", "cannot mask"}));
  EXPECT_EQ(list_folder(folder_ / "out"), (std::vector{"a.v1.bin"s, "a.v1.idx"s}));
}

TEST_F(Megatron, ThreadsChangeNothing) {
  config_.data.tokenizer = write_letter_tokenizer(folder_, "wide", R"(, "ü": 65600)");
  std::string text;
  for (int i = 0; text.size() < 3'000'000; ++i) text += std::to_string(i) + " abü\n";
  config_.data.train = {folder_.write("a.txt", text)};
  for (const int threads : {1, 3}) {
    config_.train.threads = threads;
    write_megatron(config_, folder_ / std::to_string(threads));
  }
  EXPECT_TRUE(read_file(folder_ / "1.bin") == read_file(folder_ / "3.bin"));
  EXPECT_EQ(read(*open({"3"}, 4, 65601).train, 0).targets, (Ids{'0', ' ', ab, 65600}));
}

}  // namespace
}  // namespace braid::test
