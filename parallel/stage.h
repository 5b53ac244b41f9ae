#pragma once

#include <deque>

#include "memory/zero/unit.h"
#include "parallel/partition.h"
#include "parallel/process_groups.h"

namespace braid {

/// One rank's part of a model, ready to run.
struct Stage {
  Device& device;
  Arena& arena;
  Depot& depot;
  ProcessGroups& groups;
  const Model& model;
  const Partition& partition;
  std::deque<Unit>& units;  ///< As partition.units.
  PassOptions options;
};

}  // namespace braid
