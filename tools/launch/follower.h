#pragma once

#include "tools/launch/node.h"

namespace braid {

/// Runs this node's ranks as the leader at `address` says, and returns the job's outcome.
///
/// A follower decides nothing, and kills its ranks when it loses the leader. So a node that is cut off cannot train on.
Failure follow(Node& node, const StoreAddress& address);

}  // namespace braid
