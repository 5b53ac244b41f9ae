#pragma once

#include "tools/cli/launch_flags.h"

namespace braid::cli {

/// Fills in `cluster`, `run_id` and `master_port` from the flags about nodes and their rendezvous.
void read_cluster(const LaunchFlags& flags, LaunchOptions& options);

/// The command that runs PROGRAM [ARG ...]: the same words, with Python before them if PROGRAM needs it.
std::vector<std::string> rank_command(const LaunchFlags& flags, std::vector<std::string> words);

}  // namespace braid::cli
