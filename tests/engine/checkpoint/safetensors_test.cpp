#include "engine/checkpoint/safetensors.h"

#include <cmath>
#include <fstream>

#include <braid/core/error.h>
#include "tests/engine/checkpoint/support.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

std::vector<float> read_stored(const SafetensorsFile& file, const std::string& name, const Box& box) {
  std::vector<float> values(box.count());
  file.read(file.entries().at(name), box, {values.data(), box.columns.size()});
  return values;
}

SafetensorsFile write_marked(const std::filesystem::path& path, const GlobalTensor& tensor) {
  SafetensorsWriter writer(path, std::vector<NamedShape>{{tensor.name, {tensor.rows, tensor.columns}}}, DType::f32);
  writer.append(marked_values("weights", tensor, whole(tensor)));
  writer.finish();
  return SafetensorsFile(path);
}

/// One of this process's counters in /proc/self/io, or -1.
int64_t io_counter(const std::string& name) {
  std::ifstream stream("/proc/self/io");
  std::string key;
  for (int64_t value = 0; stream >> key >> value;) {
    if (key == name + ":") return value;
  }
  return -1;
}

TEST(Safetensors, ConvertsEveryHalfPrecisionValue) {
  const TemporaryFolder folder;
  std::string data;
  for (int bits = 0; bits < 65536; ++bits) data += {static_cast<char>(bits), static_cast<char>(bits >> 8)};
  const SafetensorsFile file(
      folder.write("f", safetensors_bytes(R"({"t":{"dtype":"F16","shape":[65536],"data_offsets":[0,131072]}})", data)));
  const std::vector<float> values = read_stored(file, "t", {{0, 65536}, {0, 1}});
  for (int bits = 0; bits < 65536; ++bits) {
    const int exponent = (bits >> 10) & 31;
    const int fraction = bits & 1023;
    ASSERT_EQ(std::signbit(values[bits]), bits >= 32768);
    if (exponent == 31) {
      ASSERT_TRUE(fraction == 0 ? std::isinf(values[bits]) : std::isnan(values[bits])) << bits;
    } else {
      ASSERT_EQ(std::abs(values[bits]), std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25));
    }
  }
}

TEST(Safetensors, ReadsSlicesOfTallAndWideMatrices) {
  const TemporaryFolder folder;
  for (const GlobalTensor& tensor : {GlobalTensor{"tall", 2500, 500}, GlobalTensor{"wide", 2, piece_values + 9}}) {
    const SafetensorsFile file = write_marked(folder / tensor.name, tensor);
    for (const Range columns : {Range{0, tensor.columns}, Range{3, 5}, Range{2, tensor.columns - 1}}) {
      const Box box{{1, tensor.rows}, columns};
      EXPECT_TRUE(read_stored(file, tensor.name, box) == marked_values("weights", tensor, box)) << tensor.name;
    }
  }
}

TEST(Safetensors, ReadsNarrowSlicesInFewCallsAndWideOnesInFewBytes) {
  if (io_counter("syscr") <= 0) GTEST_SKIP() << "this kernel does not count reads";
  const TemporaryFolder folder;
  const SafetensorsFile file = write_marked(folder / "f", {"t", 1000, 1024});
  const int64_t calls = io_counter("syscr");
  read_stored(file, "t", {{0, 1000}, {8, 12}});
  EXPECT_LT(io_counter("syscr") - calls, 10);
  const int64_t bytes = io_counter("rchar");
  read_stored(file, "t", {{0, 1000}, {256, 512}});
  EXPECT_LT(io_counter("rchar") - bytes, 1000 * 256 * 4 + 4096);
}

TEST(Safetensors, ReadsPastFourBillionValues) {
  const TemporaryFolder folder;
  const auto path = folder.write(
      "f", safetensors_bytes(R"({"t":{"dtype":"BF16","shape":[65537,65536],"data_offsets":[0,8590065664]}})", ""));
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + 8590065664 - 2);  // sparse
  std::ofstream(path, std::ios::app | std::ios::binary) << "\xc0\x3f";
  EXPECT_EQ(read_stored(SafetensorsFile(path), "t", {{65536, 65537}, {65534, 65536}}), (std::vector{0.0F, 1.5F}));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const TemporaryFolder folder;
  const std::string bytes = read_file(write_marked(folder / "f", {"t", 2, 3}).path());
  for (size_t size = 0; size < bytes.size(); ++size) {
    const auto path = folder.write("cut.safetensors", bytes.substr(0, size));
    EXPECT_TRUE(throws<DataError>([&] { SafetensorsFile{path}; }, {"cut.safetensors", "truncated", "again"})) << size;
  }
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const TemporaryFolder folder;
  const auto one = [](const std::string& shape, const std::string& offsets) {
    return safetensors_bytes(R"({"t":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
                             "12345678");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"},
      {"<!DOCTYPE html><html>", "not a safetensors file"},
      {safetensors_bytes("{\"t\":", ""), "not valid JSON"},
      {safetensors_bytes("{}" + std::string(16 << 20, ' '), ""), "the limit is 16777216"},
      {safetensors_bytes(std::string(65, '['), ""), "64 deep"},
      {safetensors_bytes("[]", ""), "must be an object"},
      {one("[3]", "[0,8]"), "must span 12 bytes"},
      {one("[-2]", "[0,8]"), "t.shape[0] is -2"},
      {one("[4294967296,4294967296]", "[0,0]"), "that large"},
      {one("[2]", "[8,0]"), "at least 8"},
      {one("[2]", "[0,18446744073709551615]"), "at most"},
      {one("[2]", "[9223372036854775799,9223372036854775807]"), "too large"},
      {one("[1]", "[4,8]"), "leave a gap"},
      {one("[1]", "[0,4]"), "4 bytes follow"},
      {one("[2]", R"([0,8]},"u":{"dtype":"F32","shape":[1],"data_offsets":[4,8])"), "overlap"}};
  for (const auto& [bytes, cause] : cases) {
    const auto path = folder.write("bad.safetensors", bytes);
    EXPECT_TRUE(throws<DataError>([&] { SafetensorsFile{path}; }, {"bad.safetensors", cause}));
  }
}

TEST(Safetensors, WriterTakesExactlyTheValuesItAnnounced) {
  const TemporaryFolder folder;
  SafetensorsWriter writer(folder / "f", std::vector<NamedShape>{{"t", {2}}}, DType::f32);
  EXPECT_TRUE(throws<Bug>([&] { writer.append(std::vector<float>(3)); }, {"more values"}));
  EXPECT_TRUE(throws<Bug>([&] { writer.finish(); }, {"2 values"}));
}

}  // namespace
}  // namespace braid::test
