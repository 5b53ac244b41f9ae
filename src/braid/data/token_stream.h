#pragma once

#include <vector>

#include "braid/core/random.h"
#include "braid/data/token_file.h"

namespace braid {

/// Token ids that can be read at any position, from any thread.
class TokenStream {
 public:
  virtual ~TokenStream() = default;

  virtual int64_t size() const = 0;
  /// The ids from position `first` onward. All are within the vocabulary, or it throws DataError.
  virtual void read(int64_t first, std::span<int32_t> ids) const = 0;
};

/// Files one after another, with nothing between them.
class FileStream final : public TokenStream {
 public:
  /// Ids up to this position are checked at once, and later ones only when they are read.
  static constexpr int64_t scanned_tokens = int64_t{1} << 26;

  FileStream(std::vector<TokenFile> files, int64_t vocab);

  int64_t size() const override { return starts_.back(); }
  void read(int64_t first, std::span<int32_t> ids) const override;

 private:
  std::vector<TokenFile> files_;
  std::vector<int64_t> starts_{0};  // of each file, and then the end
  int64_t vocab_;
};

/// Uniformly random ids, each a function of its position.
class SyntheticStream final : public TokenStream {
 public:
  SyntheticStream(RandomSequence random, int64_t size, int64_t vocab) : random_(random), size_(size), vocab_(vocab) {}

  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int32_t> ids) const override;

 private:
  RandomSequence random_;
  int64_t size_;
  int64_t vocab_;
};

}  // namespace braid
