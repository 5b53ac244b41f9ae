#pragma once

#include <braid/core/range.h>

namespace braid {

/// Where a random permutation of [0, size), chosen by `key`, takes `index`. It needs no table, so a shuffle costs no
/// memory and a run can start at any sample.
int64_t permute(int64_t index, int64_t size, uint64_t key);

}  // namespace braid
