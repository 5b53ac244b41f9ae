#pragma once

#include <bit>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <braid/core/dtype.h>
#include <braid/core/placement.h>
#include "io/file.h"

namespace braid {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

/// The number of values that are read, converted or written at once: 4 MiB of fp32.
inline constexpr int64_t piece_values = int64_t{1} << 20;

/// Where the values of a box go in host memory.
struct Destination {
  float* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Destination transposed() const { return {data, column_stride, row_stride}; }
  Destination at(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// IEEE 754's half precision, for storage only.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  /// Rounds to nearest, ties to even.
  explicit Float16(float value);
  explicit operator float() const {
    const uint32_t shifted = (bits & 0x7fffU) << 13;
    // Multiplying moves the exponent's bias from 15 to 127, and also normalises subnormal numbers.
    const float magnitude = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(shifted | 0x7f800000)
                                                      : std::bit_cast<float>(shifted) * 0x1p112F;
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }
};

/// The checked header of a safetensors file. It keeps no descriptor open, since a checkpoint may have thousands of
/// shards. Failures are DataErrors.
class SafetensorsFile {
 public:
  struct Entry {
    std::string dtype;  ///< As the file spells it. Any is listed, but only "F32", "F16" and "BF16" can be read.
    std::vector<int64_t> shape;
    Range bytes;  ///< Within the file.
  };

  static constexpr int64_t usual_header_limit = 16 << 20;  ///< Room for 100,000 tensors.

  explicit SafetensorsFile(std::filesystem::path path, int64_t header_limit = usual_header_limit);

  const std::filesystem::path& path() const { return path_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

  /// Throws unless there is a tensor of this name and shape, and of a type that can be read.
  const Entry& require_entry(const std::string& name, const std::vector<int64_t>& shape) const;
  /// Reads a box of a matrix, or of a vector seen as one column.
  void read(const Entry& entry, const Box& box, Destination to) const;

 private:
  std::filesystem::path path_;
  std::map<std::string, Entry> entries_;
};

struct NamedShape {
  std::string name;
  std::vector<int64_t> shape;
};

/// Writes a new safetensors file from front to back.
class SafetensorsWriter {
 public:
  /// Writes the header. `dtype` is fp32, bf16 or fp16.
  SafetensorsWriter(const std::filesystem::path& path, std::span<const NamedShape> tensors, DType dtype);

  /// The next values: tensor after tensor in the order given, each row after row.
  void append(std::span<const float> values);
  /// Returns once the whole file is on disk.
  void finish();

 private:
  File file_;
  DType dtype_;
  int64_t missing_values_ = 0;
};

/// Such as "[768, 2304]".
std::string format_shape(const std::vector<int64_t>& shape);

}  // namespace braid
