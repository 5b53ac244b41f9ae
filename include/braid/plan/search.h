#pragma once

#include <braid/comm/world.h>
#include <braid/plan/plan.h>

namespace braid {

/// The fastest layouts that fit, at most `count` and the best first: degrees, ZeRO stage and shard groups, sequence
/// parallelism, schedule, micro-batch, recomputation, tiles and offload. With parallel.auto, those that the
/// configuration sets stay. Otherwise its degrees only give the number of ranks. A layout is left out if it differs
/// from one that fits only by saving memory, and those that offload are left out if any other fits. Each leaves the
/// cluster's allowance.margin of a GPU free. Throws a ConfigError if none fits.
std::vector<Plan> search_layouts(const Config& config, const Cluster& cluster, const PlanOptions& options = {},
                                 int count = 10);

/// Resolves parallel.auto, and returns any other configuration as it is. The layout is the best on cluster_for() it,
/// or that of the run in `output` if that still serves. Start Engine::check() ranks for it.
Config choose_layout(Config config, const Task& task = {}, const OnSearchProgress& on_progress = {});
/// Collective. The same for the ranks of `world`, which all get rank 0's choice. Only that rank reports progress.
Config choose_layout(Config config, const World& world, const Task& task = {},
                     const OnSearchProgress& on_progress = {});

/// What a search chooses, as overrides such as "parallel.tensor=2", and as YAML.
std::vector<std::string> layout_overrides(const Config& config);
std::string layout_yaml(const Config& config);

}  // namespace braid
