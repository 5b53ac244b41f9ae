#pragma once

// A branch on the hub moves, and a run must not. So each hf:// address of a configuration is pinned to a commit before
// anything is read, and the run's config.yaml and checkpoints record it in that form.

#include <braid/comm/world.h>
#include <braid/config/config.h>
#include <braid/data/progress.h>

namespace braid {

/// Takes each commit from the run that `config` resumes or branches from, if that run asked for the same revision of
/// the repository, and otherwise from the hub.
void pin_revisions(Config& config, const OnDataProgress& progress);
/// Collective. Gives every rank the commits that rank 0 finds.
void agree_on_revisions(Config& config, const World& world, const OnDataProgress& progress);

/// Whether these pinned addresses name the same files, perhaps by way of different revisions.
bool is_same_on_hub(const std::string& first, const std::string& second);

}  // namespace braid
