#pragma once

#include "tools/launch/node.h"

namespace braid {

/// Runs a job in rounds, on this node and on the followers that come to `listener`, and returns its outcome.
Failure lead(Node& node, std::optional<Listener> listener);

}  // namespace braid
