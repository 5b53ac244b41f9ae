#pragma once

#include <map>

#include <braid/core/arena.h>

namespace braid {

/// The KV cache: what layers keep of one sequence while it is generated, a few tokens a pass.
class DecodingCache {
 public:
  /// A layer, and which of its caches.
  using Owner = std::pair<const void*, int64_t>;

  DecodingCache(Arena& arena, int64_t capacity) : arena_(arena), capacity_(capacity) {}

  /// Makes the next pass one over this many new tokens.
  void advance(int64_t tokens) { length_ += tokens; }
  /// With the new tokens.
  int64_t length() const { return length_; }

  /// A row for each token so far.
  Tensor rows(Owner owner, DType dtype, int64_t width) {
    Buffer& buffer = buffers_[owner];
    if (buffer.empty()) buffer = arena_.allocate(Category::activations, dtype, capacity_, width);
    return buffer.slice_rows({0, length_});
  }

 private:
  Arena& arena_;
  int64_t capacity_;
  int64_t length_ = 0;
  std::map<Owner, Buffer> buffers_;
};

}  // namespace braid
