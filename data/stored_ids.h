#pragma once

#include <bit>
#include <functional>
#include <span>
#include <vector>

#include "data/watched_file.h"

namespace braid {

static_assert(std::endian::native == std::endian::little, "token files are read without swapping bytes");

/// How a file stores its token ids. The values are Megatron's codes.
enum class IdType : std::uint8_t { u8 = 1, i8 = 2, i16 = 3, i32 = 4, i64 = 5, u16 = 8 };

constexpr int64_t size_of(IdType type) {
  using enum IdType;
  return type == u8 || type == i8 ? 1 : type == i32 ? 4 : type == i64 ? 8 : 2;
}

/// Takes the tokens of one document.
using DocumentVisitor = std::function<void(Range tokens)>;

/// Items `range` of an array that starts at byte `offset`, however it is aligned.
template <class T>
std::vector<T> read_array(const File& file, Range range, int64_t offset = 0) {
  std::vector<T> items(range.size());
  file.read(offset + range.begin * int64_t{sizeof(T)}, std::as_writable_bytes(std::span(items)));
  return items;
}

template <class T>
std::vector<T> read_array(const WatchedFile& watched, Range range) {
  std::vector<T> items;
  watched.read([&](const File& file) { items = read_array<T>(file, range); });
  return items;
}

/// Reads an array in a file a block at a time, for going through it in order.
template <class T>
class ArrayCursor {
 public:
  ArrayCursor(const File& file, int64_t size, int64_t offset = 0) : file_(file), size_(size), offset_(offset) {}

  T at(int64_t index) {
    if (!held_.contains(index)) {
      held_ = {index, std::min(index + block_items, size_)};
      block_ = read_array<T>(file_, held_, offset_);
    }
    return block_[index - held_.begin];
  }

 private:
  static constexpr int64_t block_items = 1 << 13;

  const File& file_;
  int64_t size_;
  int64_t offset_;
  Range held_;
  std::vector<T> block_;
};

/// Creates a file of arrays, and writes it a block at a time.
class ArrayWriter {
 public:
  explicit ArrayWriter(const std::filesystem::path& path) : file_(File::create(path)) {}

  template <class T>
  void add(const T& item) {
    add_bytes(std::as_bytes(std::span(&item, 1)));
  }
  void add_bytes(std::span<const std::byte> bytes);
  /// Returns once all is on disk.
  void finish();

 private:
  static constexpr size_t block_bytes = 1 << 18;

  void write_block();

  File file_;
  std::vector<std::byte> block_;
  size_t unflushed_ = 0;
};

/// The ids of tokens `range`, where the first token is at byte `offset`. An id that 31 bits cannot hold comes out at
/// 2^31 or above, and so past any vocabulary.
std::vector<uint32_t> read_ids(const File& file, IdType type, Range range, int64_t offset = 0);

}  // namespace braid
