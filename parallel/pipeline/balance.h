#pragma once

#include <span>
#include <vector>

#include <braid/core/range.h>

namespace braid {

/// Cuts modules with these costs into `chunks` runs, none empty. The dearest run, which sets the pipeline's pace, is
/// as cheap as possible, and the others are then as even as possible.
std::vector<Range> balance(std::span<const int64_t> costs, int chunks);

}  // namespace braid
