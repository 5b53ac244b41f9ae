#pragma once

#include <span>

#include <braid/core/range.h>

namespace braid {

/// The target of a token that takes no part in the loss.
inline constexpr int32_t masked_target = -1;

/// Room for one sample: data.seq_len tokens, each a word, a frame or whatever else the model has a row for.
/// All is zero at first, except that positions count from 0.
struct Sample {
  std::span<int32_t> inputs;
  std::span<int32_t> targets;    ///< An id or a class, or masked_target, also where the loss reads only labels.
  std::span<int32_t> positions;  ///< Each token's place in its document.
  std::span<float> features;     ///< [seq_len, Task::feature_width]
  std::span<float> labels;       ///< [seq_len, Task::label_width]

  /// Makes it as it is at first.
  void clear() const;
};

/// Samples of one length, each a pure function of its index, so that no layout changes what is read.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Samples in one pass over the data.
  virtual int64_t size() const = 0;
  virtual void read(int64_t index, const Sample& sample) const = 0;
  /// How many of the sample's targets are not masked. All ranks ask about all samples, so this is cheap.
  virtual int64_t target_count(int64_t index) const = 0;
};

}  // namespace braid
