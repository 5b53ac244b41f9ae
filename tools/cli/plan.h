#pragma once

#include <optional>
#include <string>
#include <vector>

#include <braid/braid.h>

namespace braid::cli {

struct PlanFlags {
  std::string cluster;
  std::optional<int> ranks;
  bool search = false;
  int top = 5;
  bool scaling = false;
  bool json = false;
};

/// `braid plan`. Returns the exit status.
int plan(const Config& config, const PlanFlags& flags);

/// Tells standard error how far a search has come: at its start, and then every few seconds.
OnSearchProgress search_reporter();

/// All that it prints.
struct Findings {
  Cluster cluster;
  Plan plan;
  std::vector<Plan> layouts;  ///< Of a search, with `plan` first.
  std::vector<Plan> scaling;

  /// What speed-up and efficiency are relative to: the fewest devices that fit.
  const Plan& scaling_base() const;
  double speed_up(const Plan& scaled) const { return scaling_base().step_s / scaled.step_s; }
  double efficiency(const Plan& scaled) const { return speed_up(scaled) * scaling_base().devices / scaled.devices; }
};

std::string format_text(const Findings& findings);
std::string format_json(const Findings& findings);

}  // namespace braid::cli
