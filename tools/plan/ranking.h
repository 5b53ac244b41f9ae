#pragma once

#include "tools/plan/planner.h"

namespace braid {

/// The numbers of ranks to search with, where none is given: as PlanOptions::ranks says.
std::vector<int> rank_counts(const Planner& planner);

/// As search_layouts(), but without the costs of whole runs.
std::vector<Plan> rank_layouts(const Planner& planner, std::optional<int> ranks, int count,
                               const OnSearchProgress& on_progress);

}  // namespace braid
