#pragma once

#include <numeric>
#include <span>

#include "braid/core/range.h"

namespace braid {

/// The target of a token that takes no part in the loss.
inline constexpr int32_t masked_target = -1;

/// Samples of one length, each a pure function of its index, so that no layout changes what is read.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Samples in one pass over the data.
  virtual int64_t size() const = 0;
  /// Fills two spans of seq_len ids. Throws DataError for an id that is past the vocabulary.
  virtual void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const = 0;
  /// Fills in each token's place in its document. Unless documents are packed, a sample is one.
  virtual void read_positions(int64_t /*sample*/, std::span<int32_t> positions) const {
    std::iota(positions.begin(), positions.end(), 0);
  }
  /// How many of the sample's targets are not masked. All ranks ask about all samples, so this is cheap.
  virtual int64_t target_count(int64_t sample) const = 0;
};

}  // namespace braid
