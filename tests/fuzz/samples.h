#pragma once

#include "data/datasets.h"
#include "tests/fuzz/harness.h"

namespace braid::fuzz {

/// Reads a file's samples in both packings, unless it is refused.
inline void read_samples(const std::filesystem::path& file) {
  constexpr int64_t length = 5;
  for (const Packing packing : {Packing::stream, Packing::documents}) {
    try {
      const Datasets data = open_datasets(
          {.data = {.train = {file}, .seq_len = length, .packing = packing, .overlong = Overlong::truncate}}, 256);
      std::vector<int32_t> inputs(length);
      std::vector<int32_t> targets(length);
      std::vector<int32_t> positions(length);
      for (int64_t sample = 0; sample < std::min<int64_t>(data.train->size(), 32); ++sample) {
        data.train->read(sample, {inputs, targets, positions});
        require(data.train->target_count(sample) == length - std::ranges::count(targets, masked_target),
                "sample {} miscounts its targets", sample);
      }
    } catch (const DataError&) {
      return;
    }
  }
}

}  // namespace braid::fuzz
