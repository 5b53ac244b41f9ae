#pragma once

#include "memory/zero/unit.h"

namespace braid {

/// An fp32 value for each weight in a unit's shard, which differs between replicas. A checkpoint has every replica's.
struct ReplicaState {
  std::string name;
  const Unit* unit;
  Shard shard;
  bool owners_only = false;  ///< It stays zero where another rank owns the weight.
};

struct ReplicaStates {
  int replica = 0;  ///< The first one's units also stand for all in a checkpoint.
  int replicas = 1;
  std::vector<std::string> names;  ///< The same on all ranks, also on one that holds no weights.
  std::vector<ReplicaState> states;
};

}  // namespace braid
