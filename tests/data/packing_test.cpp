#include <random>
#include <set>

#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using Packed = DataTest;

TEST_F(Packed, DocumentsStayWholeWithTheirOwnPositions) {
  folder_.write("a.jsonl", R"({"prompt": "ab", "completion": "cd"}
      {"prompt": "e", "completion": "fghijklmn"}
      {"prompt": "too long", "completion": "x"}
      {"text": "y"}
      {"text": "opq"})");
  config_.data.overlong = Overlong::truncate;
  const Datasets data = open({"a.jsonl"}, 6);
  EXPECT_EQ(data.packing, Packing::documents);
  ASSERT_EQ(data.train->size(), 2);
  const ReadSample first = read(*data.train, 0);
  EXPECT_EQ(first.inputs, (Ids{'a', 'b', 'c', 'o', 'p', 0}));
  EXPECT_EQ(first.targets, (Ids{masked, 'c', 'd', 'p', 'q', masked}));
  EXPECT_EQ(first.positions, (Ids{0, 1, 2, 0, 1, 0}));
  EXPECT_EQ(read(*data.train, 1).targets, ids_of("fghijk"));
  EXPECT_TRUE(
      contains(data.notes.at(0), {"2 samples, 91% full, from 3 documents", "1 overlong example truncated",
                                  "1 overlong example dropped, with 12 tokens lost", "1 document without a target"}));
  EXPECT_EQ(data.train_overlong.truncated, 1);
  EXPECT_EQ(data.train_overlong.dropped, 1);
  EXPECT_EQ(data.train_overlong.lost_tokens, 12);
}

TEST_F(Packed, OverlongExamplesAreRefusedWithTheLengthThatFitsAllSources) {
  const std::string fitting = "{\"prompt\": \"a\", \"completion\": \"b\"}\n";
  folder_.write("a.jsonl", fitting + R"({"prompt": "a", "completion": "bcde"})");
  folder_.write("b.jsonl", fitting + R"({"prompt": "a", "completion": "bcdef"})");
  config_.data.validation = {folder_.write("c.jsonl", fitting + R"({"prompt": "abcdefg", "completion": "h"})")};
  config_.data.train_weights = {1, 1};
  const std::vector<std::string> sources{"a.jsonl", "b.jsonl"};
  EXPECT_TRUE(
      throws<DataError>([&] { open(sources, 3); }, {"3 examples", "c.jsonl", "data.seq_len to 7", "data.overlong"}));
  EXPECT_EQ(open(sources, 7).train_overlong.dropped, 0);
  config_.data.overlong = Overlong::drop;
  const Datasets data = open(sources, 3);
  EXPECT_EQ(data.train_overlong.dropped, 2);
  EXPECT_EQ(data.train_overlong.lost_tokens, 11);
  EXPECT_EQ(data.validation_overlong.dropped, 1);
}

TEST_F(Packed, LongTextGoesOnInTheNextSampleAndIntoAValidationFraction) {
  folder_.write("book.txt", "abcdefghij");
  config_.data = {.validation_fraction = 0.4, .shuffle = false, .packing = Packing::documents};
  const Datasets data = open({"book.txt"}, 4);
  ASSERT_EQ(data.train->size(), 2);
  EXPECT_EQ(read(*data.train, 0).targets, ids_of("bcde"));
  EXPECT_EQ(read(*data.train, 1).inputs, (Ids{'e', 'f', 0, 0}));
  EXPECT_EQ(read(*data.train, 1).targets, (Ids{'f', 'g', masked, masked}));
  EXPECT_EQ(read(*data.validation, 0).targets, (Ids{'h', 'i', 'j', masked}));
}

TEST_F(Packed, AnExampleAnywhereMakesDocumentsTheDefault) {
  use_letters();
  const std::string text = "{\"text\": \"" + std::string(40, 'x') + "\"}\n";
  const std::string chat = R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]})";
  folder_.write("text.jsonl", text);
  folder_.write("chat.jsonl", chat);
  folder_.write("both.jsonl", text + chat);
  const auto facts = [&](const std::string& source) {
    const Datasets data = open({source}, 30);
    return std::tuple{data.packing, data.trains_chats};
  };
  EXPECT_EQ(facts("text.jsonl"), std::tuple(Packing::stream, false));
  EXPECT_EQ(facts("chat.jsonl"), std::tuple(Packing::documents, true));
  EXPECT_EQ(facts("both.jsonl"), std::tuple(Packing::documents, true));
  config_.data.validation = {folder_ / "chat.jsonl"};
  EXPECT_EQ(facts("text.jsonl"), std::tuple(Packing::documents, false));
}

TEST_F(Packed, TrainingAndValidationShareOutAllDocumentsWithLittlePadding) {
  std::mt19937 random(1);
  std::multiset<std::string> expected;
  for (const char* name : {"d/1.jsonl", "d/2.jsonl"}) {
    std::string lines;
    for (int i = 0; i < 1500; ++i) {
      const std::string answer = std::to_string(random()) + std::string(random() % 30, '!');
      lines +=
          fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", std::string(1 + random() % 20, '?'), answer);
      expected.insert(answer);
    }
    folder_.write(name, lines);
  }
  config_.data = {.validation_fraction = 0.1, .shuffle = true};
  const Datasets data = open({"d"}, 64);
  std::multiset<std::string> found;
  int64_t used = 0;
  for (const Dataset* dataset : {data.train.get(), data.validation.get()}) {
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const ReadSample sample = read(*dataset, i);
      used += 64 - std::ranges::count(sample.inputs, 0);
      std::string answer;
      for (size_t place = 0; place < 64; ++place) {
        if (sample.targets[place] >= 0) answer += static_cast<char>(sample.targets[place]);
        if (!answer.empty() && (place == 63 || sample.positions[place + 1] == 0))
          found.insert(std::exchange(answer, ""));
      }
    }
  }
  EXPECT_TRUE(found == expected);
  EXPECT_GT(used, 0.85 * 64 * (data.train->size() + data.validation->size()));
  EXPECT_EQ(data.validation->target_count(data.validation->size()), 0);
}

TEST_F(Packed, FilesOfBytesAreDocuments) {
  folder_.write("d/1.txt", "abc");
  folder_.write("d/2.txt", "de");
  EXPECT_EQ(open({"d"}, 3).packing, Packing::stream);
  config_.data.packing = Packing::documents;
  EXPECT_EQ(read(*open({"d"}, 3).train, 0).targets, ids_of("bce"));
}

TEST_F(Packed, WhatCannotBePackedIsRefused) {
  folder_.write("a.jsonl", R"({"prompt": "too long", "completion": "x"})");
  config_.data.overlong = Overlong::truncate;
  EXPECT_TRUE(refused("a.jsonl", {"a.jsonl has nothing left", "raise data.seq_len to 8"}));
  config_.data.packing = Packing::documents;
  folder_.write("a.bin",
                little_endian(20240520, 4) + little_endian(1, 4) + little_endian(3, 4) + std::string(1018, '\0'));
  EXPECT_TRUE(refused("a.bin", {"a.bin", "does not mark its documents"}));
}

}  // namespace
}  // namespace braid::test
