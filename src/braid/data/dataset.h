#pragma once

#include <memory>
#include <span>

#include "braid/config/config.h"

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
  /// How many of the sample's targets are not masked. All ranks ask about all samples, so this is cheap.
  virtual int64_t target_count(int64_t sample) const = 0;
};

struct Datasets {
  /// Indexed by the run's global sample counter, which goes on past size(): each pass has its own shuffled order.
  std::unique_ptr<Dataset> train;
  /// In file order, with each token a target once: the last sample is filled up with masked tokens. May be null.
  std::unique_ptr<Dataset> validation;
  bool has_text = false;  ///< Some ids are the bytes of text files.
};

/// Opens and checks the files of config.data. Throws DataError or ConfigError.
Datasets open_datasets(const Config& config, int64_t vocab);

}  // namespace braid
