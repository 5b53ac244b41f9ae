#include <cmath>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include <braid/core/arena.h>
#include <braid/core/placement.h>
#include <braid/core/random.h>
#include <braid/core/text.h>
#include "io/file.h"
#include "kernels/meta/device.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

int64_t resident_file_bytes() {
  const std::string status = (std::ostringstream() << std::ifstream("/proc/self/status").rdbuf()).str();
  return 1024 * std::stoll(status.substr(status.find("RssFile:") + 8));
}

TEST(MappedFile, KeepsLittleResidentAndReportsAFileThatWasCutShort) {
  const TemporaryFolder folder;
  constexpr int64_t words = int64_t{8} << 20;
  std::vector<int64_t> content(words);
  std::iota(content.begin(), content.end(), 0);
  File::create(folder / "file").append(std::as_bytes(std::span(content)));
  const File file = File::map(folder / "file");
  EXPECT_TRUE(
      contains((std::ostringstream() << std::ifstream("/proc/self/maps").rdbuf()).str(), {(folder / "file").string()}));

  const int64_t before = resident_file_bytes();
  std::vector<int64_t> part(1000);
  for (int64_t first = 0; first + 1000 <= words; first += 1000) {
    file.read(8 * first, std::as_writable_bytes(std::span(part)));
    ASSERT_TRUE(std::ranges::equal(part, std::span(content).subspan(first, 1000))) << first;
  }
  EXPECT_LT(resident_file_bytes() - before, 8 * words / 4);

  std::filesystem::resize_file(folder / "file", 4096);
  EXPECT_TRUE(throws<DataError>([&] { file.read(1 << 20, std::as_writable_bytes(std::span(part))); }, {"truncated"}));
}

TEST(Philox, GivesThePublishedAnswers) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(philox(0, 0, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox(~0ULL, ~0ULL, ~0ULL), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
}

TEST(RandomSequence, AValueDependsOnlyOnItsIndex) {
  const RandomSequence sequence(7, "weights");
  const int64_t far = int64_t{1} << 40;
  std::vector<float> all(20);
  std::vector<float> part(9);
  sequence.normal(far, all);
  sequence.normal(far + 7, part);
  EXPECT_EQ(part, std::vector(all.begin() + 7, all.begin() + 16));
  EXPECT_NE(sequence.words(0), RandomSequence(7, "weighst").words(0));
}

TEST(BFloat16, RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(float(BFloat16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(float(BFloat16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_TRUE(std::isnan(float(BFloat16(std::bit_cast<float>(0x7f800001)))));
}

TEST(Boxes, ARunIsItsElementsInOrder) {
  const Box box{{2, 6}, {3, 8}};
  for (int64_t begin = 0; begin <= box.count(); ++begin) {
    for (int64_t end = begin; end <= box.count(); ++end) {
      const std::vector<Box> parts = boxes_of_run(box, {begin, end});
      ASSERT_LE(parts.size(), 3);
      int64_t next = begin;
      for (const Box& part : parts) {
        ASSERT_EQ((part.rows.begin - 2) * 5 + part.columns.begin - 3, next);
        ASSERT_TRUE(part.rows.size() == 1 || part.columns == box.columns);
        next += part.count();
      }
      ASSERT_EQ(next, end);
    }
  }
}

TEST(Tensor, RefusesViewsOutsideIt) {
  std::array<float, 12> values{};
  const Tensor tensor = Tensor::matrix(values.data(), DType::f32, 3, 4);
  EXPECT_EQ(tensor.slice_columns({1, 3}).row<float>(2), &values[9]);
  EXPECT_THROW(tensor.slice_rows({2, 4}), Bug);
  EXPECT_THROW(tensor.slice_columns({1, 3}).slice({0, 4}), Bug);
}

// Returns the offsets of a seeded sequence of allocations, which it checks for overlap.
std::vector<int64_t> churn(Arena& arena) {
  std::mt19937 random(3);
  const Buffer first = arena.allocate(Category::parameters, DType::f32, 1, 1);
  const auto offset = [&](const Buffer& buffer) { return buffer.row<char>() - first.row<char>(); };
  std::vector<Buffer> live(16);
  std::vector<int64_t> offsets;
  for (int i = 0; i < 500; ++i) {
    Buffer fresh = arena.allocate(Category::activations, DType::bf16, 1, 1 + static_cast<int64_t>(random() % 5000));
    EXPECT_EQ(offset(fresh) % Device::alignment, 0);
    for (const Buffer& other : live) {
      EXPECT_TRUE(other.empty() || offset(other) >= offset(fresh) + fresh.bytes() ||
                  offset(fresh) >= offset(other) + other.bytes());
    }
    offsets.push_back(offset(fresh));
    live[random() % live.size()] = std::move(fresh);
  }
  return offsets;
}

TEST(Arena, ARehearsalsExtentIsExactlyEnough) {
  const auto device = meta::make_device({});
  Arena rehearsal(*device, meta::unlimited_bytes);
  const std::vector<int64_t> offsets = churn(rehearsal);
  EXPECT_EQ(rehearsal.live_bytes(), 0);

  Arena exact(*device, rehearsal.usage().extent_bytes);
  EXPECT_EQ(churn(exact), offsets);
  EXPECT_EQ(churn(exact), offsets) << "freed blocks must merge again";
  Arena small(*device, rehearsal.usage().extent_bytes - 1);
  EXPECT_TRUE(throws<DeviceError>([&] { churn(small); }, {"out of memory", "parameters 256 B", "activations"}));
}

TEST(File, NeverOverwritesAndNamesWhatIsShort) {
  const TemporaryFolder folder;
  const auto path = folder.write("kept", "abc");
  EXPECT_TRUE(throws<Error>([&] { File::create(path); }, {"kept", "exists"}));
  std::array<std::byte, 4> bytes{};
  EXPECT_TRUE(throws<DataError>([&] { File::open(path).read(0, bytes); }, {"kept", "truncated"}));
  EXPECT_EQ(File::open(path).read_all(), "abc");
}

TEST(Text, FormatsSizesAndCounts) {
  EXPECT_EQ(format_bytes(3LL << 29), "1.5 GiB");
  EXPECT_EQ(format_count(999.7), "1k");
  EXPECT_EQ(format_count(1.5437e9), "1.54B");
}

}  // namespace
}  // namespace braid::test
