#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <braid/core/random.h>
#include <braid/core/range.h>
#include <braid/data/dataset.h>

namespace braid {

/// Where a random permutation of [0, size), chosen by `key`, takes `index`. It needs no table, so a shuffle costs no
/// memory and a run can start at any sample.
int64_t permute(int64_t index, int64_t size, uint64_t key);

// Datasets that give the samples of others in a new order. None keeps a table of samples.

using DatasetList = std::vector<std::shared_ptr<const Dataset>>;

/// Pass after pass without end, but for the first `start` samples. With `shuffle`, each pass has its own order.
std::unique_ptr<Dataset> repeat(std::shared_ptr<const Dataset> pass, std::optional<RandomSequence> shuffle,
                                int64_t start = 0);

/// One after another. Samples past the end are the last part's.
std::unique_ptr<Dataset> concatenate(DatasetList parts);

/// Takes turns between endless parts, in proportion to their weights. Each part gives its samples in its own order, and
/// among n parts stays within log2(n) samples of its share, rounded up. size() is the sum of theirs.
std::unique_ptr<Dataset> mix(DatasetList parts, std::span<const double> weights);

/// How many of the first `samples` of mix() come from each part.
std::vector<int64_t> count_turns(std::span<const double> weights, int64_t samples);

}  // namespace braid
