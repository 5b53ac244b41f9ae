#include "tools/cli/plan.h"

#include <chrono>

#include <fmt/core.h>

#include "tools/cli/terminal.h"

namespace braid::cli {

const Plan& Findings::scaling_base() const {
  const auto fitting = std::ranges::find_if(scaling, &Plan::fits);
  return fitting == scaling.end() ? scaling.front() : *fitting;
}

OnSearchProgress search_reporter() {
  using Clock = std::chrono::steady_clock;
  return [due = Clock::time_point::min()](const SearchProgress& search) mutable {
    if (Clock::now() < due) return;
    due = Clock::now() + std::chrono::seconds(3);
    Progress(stderr).print(search.rehearsals <= 1 ? "searching for layouts"
                                                  : fmt::format("searching: {} rehearsals so far, {} found",
                                                                search.rehearsals, search.found));
  };
}

int plan(const Config& config, const PlanFlags& flags) {
  Findings findings{.cluster = flags.cluster.empty() ? cluster_for(config) : load_cluster(flags.cluster)};
  const Cluster& cluster = findings.cluster;
  {
    Progress progress(stderr);
    const PlanOptions options{
        .ranks = flags.ranks, .on_data_progress = progress.data_callback(), .on_search_progress = search_reporter()};
    if (flags.search || config.parallel.automatic) {
      findings.layouts = search_layouts(config, cluster, options, flags.search ? flags.top : 1);
    }
    findings.plan = findings.layouts.empty() ? make_plan(config, cluster, options) : findings.layouts.front();
  }
  if (flags.scaling) findings.scaling = plan_scaling(findings.plan, cluster);
  if (flags.cluster.empty() && config.parallel.cluster.empty()) {
    findings.plan.notes.emplace_back(
        "this machine was not timed, so times are rough. Give --cluster a file from configs/clusters/, or from "
        "braid doctor --write-cluster");
  }
  print(flags.json ? format_json(findings) : format_text(findings));
  return 0;
}

}  // namespace braid::cli
