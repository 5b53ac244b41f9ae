#pragma once

#include <sstream>

#include "tests/support/training.h"

namespace braid::test {

inline Cluster shipped_cluster(const std::string& name) {
  return load_cluster(source_path("configs/clusters") / (name + ".yaml"));
}

/// One of configs/, with overrides that are separated by spaces.
inline Config ready_config(const std::string& name, const std::string& overrides = "") {
  std::istringstream words(overrides);
  return load_config(source_path("configs") / (name + ".yaml"), {std::istream_iterator<std::string>(words), {}});
}

/// The distinct rank that stands for `rank`.
inline const RankPlan& plan_of_rank(const Plan& plan, int rank) {
  const int tensor = plan.config.parallel.tensor;
  const int part = rank / tensor % plan.config.parallel.context;
  const int stage = rank / (plan.world_size / plan.config.parallel.pipeline);
  for (const RankPlan& distinct : plan.ranks) {
    if (distinct.stage == stage && std::ranges::count(distinct.tensor_ranks, rank % tensor) > 0 &&
        std::ranges::count(distinct.context_ranks, part) > 0)
      return distinct;
  }
  throw std::out_of_range("no rank of the plan stands for rank " + std::to_string(rank));
}

}  // namespace braid::test
