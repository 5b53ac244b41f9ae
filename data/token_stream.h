#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <braid/core/random.h>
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

/// Token ids that can be read at any position, from any thread.
class TokenStream {
 public:
  virtual ~TokenStream() = default;

  virtual int64_t size() const = 0;
  /// The ids from position `first` onward. All are within the vocabulary, or it throws DataError.
  virtual void read(int64_t first, std::span<int32_t> ids) const = 0;
  /// Replaces those of the ids from `first` onward that belong to a prompt by masked_target.
  virtual void mask_prompts(int64_t /*first*/, std::span<int32_t> /*ids*/) const {}
  /// How many of these tokens belong to no prompt.
  virtual int64_t count_targets(Range tokens) const { return tokens.size(); }
  /// All documents, in order. Throws DataError if the format does not mark them.
  virtual void visit_documents(const DocumentVisitor& visit) const = 0;
};

/// Streams one after another, with nothing between them.
class JoinedStream final : public TokenStream {
 public:
  void add(std::unique_ptr<TokenStream> part);

  int64_t size() const override { return starts_.back(); }
  void read(int64_t first, std::span<int32_t> ids) const override;
  void mask_prompts(int64_t first, std::span<int32_t> ids) const override;
  int64_t count_targets(Range tokens) const override;
  void visit_documents(const DocumentVisitor& visit) const override;

 private:
  template <class Use>
  void for_each_part(Range tokens, const Use& use) const;

  std::vector<std::unique_ptr<TokenStream>> parts_;
  std::vector<int64_t> starts_{0};  // of each part, and then the end
};

/// Uniformly random ids, each a function of its position.
class SyntheticStream final : public TokenStream {
 public:
  SyntheticStream(RandomSequence random, int64_t size, int64_t vocab) : random_(random), size_(size), vocab_(vocab) {}

  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int32_t> ids) const override;
  void visit_documents(const DocumentVisitor& visit) const override { visit({0, size_}); }

 private:
  RandomSequence random_;
  int64_t size_;
  int64_t vocab_;
};

}  // namespace braid
