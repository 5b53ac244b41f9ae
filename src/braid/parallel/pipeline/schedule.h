#pragma once

#include "braid/parallel/pipeline/action.h"

namespace braid {

/// The order of each pipeline stage's forward and backward passes, and nothing else: passes add the rest.
using Schedule = std::vector<Program>;

/// Each stage fills the pipeline and then alternates, so it holds at most as many micro-batches as there are stages
/// from it to the end (Narayanan et al., 2021). With one stage this is plain gradient accumulation.
Schedule one_f_one_b(int stages, int micro_batches);

/// For evaluation.
Schedule forward_only(int stages, int micro_batches);

}  // namespace braid
