#include <nlohmann/json.hpp>

#include "tools/cli/plan.h"

namespace braid::cli {
namespace {

using PlanJson = nlohmann::ordered_json;

template <class Names, class Values>
PlanJson by_name(const Names& names, const Values& values) {
  PlanJson object;
  for (size_t i = 0; i < names.size(); ++i) object[std::string(names[i])] = values[i];
  return object;
}

PlanJson rank_json(const RankPlan& rank) {
  return {{"rank", rank.rank},
          {"stage", rank.stage},
          {"tensor_ranks", rank.tensor_ranks},
          {"peak_bytes", rank.memory.peak_bytes},
          {"bytes", by_name(category_names, rank.memory.at_peak)},
          {"workspace_bytes", rank.workspace_bytes},
          {"allowance_bytes", rank.allowance_bytes},
          {"device_bytes", rank.device_bytes},
          {"host_bytes", rank.host_bytes},
          {"snapshot_bytes", rank.snapshot_bytes},
          {"disk_bytes", rank.disk_bytes},
          {"bytes_sent", by_name(plan_axes, rank.bytes_sent)},
          {"compute_s", rank.compute_s},
          {"waiting_s", by_name(plan_axes, rank.waiting_s)},
          {"offload_s", rank.offload_s}};
}

PlanJson plan_json(const Plan& plan) {
  PlanJson object{{"parameters", plan.parameters},
                  {"world_size", plan.world_size},
                  {"devices", plan.devices},
                  {"nodes", plan.nodes},
                  {"layout", layout_overrides(plan.config)},
                  {"fits", plan.fits()},
                  {"step_s", plan.step_s},
                  {"tokens_per_s", plan.tokens_per_s},
                  {"mfu", plan.mfu},
                  {"bubble", plan.bubble},
                  {"checkpoint_bytes", plan.checkpoint_bytes},
                  {"disk_bytes", plan.disk_bytes}};
  if (!plan.fits()) object["shortage"] = plan.shortage;
  if (const std::optional<RunCost>& run = plan.run) {
    object.update({{"steps", run->steps}, {"hours", run->hours}, {"device_hours", run->device_hours}});
    if (run->cost) object["cost"] = *run->cost;
  }
  object["notes"] = plan.notes;
  for (const RankPlan& rank : plan.ranks) object["ranks"].push_back(rank_json(rank));
  return object;
}

}  // namespace

std::string format_json(const Findings& findings) {
  PlanJson object = plan_json(findings.plan);
  object["cluster"] = findings.cluster.name.value_or("");
  if (!findings.layouts.empty()) object["yaml"] = layout_yaml(findings.plan.config);
  for (const Plan& layout : findings.layouts) object["layouts"].push_back(plan_json(layout));
  for (const Plan& scaled : findings.scaling) {
    object["scaling"].push_back(plan_json(scaled));
    object["scaling"].back().update(
        {{"speed_up", findings.speed_up(scaled)}, {"efficiency", findings.efficiency(scaled)}});
  }
  return object.dump(-1, ' ', false, PlanJson::error_handler_t::replace) + "\n";
}

}  // namespace braid::cli
