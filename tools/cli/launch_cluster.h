#pragma once

#include "tools/cli/launch_flags.h"

namespace braid::cli {

/// Fills in `cluster`, `run_id` and `master_port` from the flags about nodes and their rendezvous.
void read_cluster(const LaunchFlags& flags, LaunchOptions& options);

}  // namespace braid::cli
