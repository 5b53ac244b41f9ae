#include "braid/parallel/partition.h"

#include <map>
#include <set>

#include "braid/core/check.h"
#include "braid/parallel/pipeline/balance.h"

namespace braid {
namespace {

struct Users {
  int modules = 0;
  std::set<int> stages;
};

std::map<const Parameter*, Users> find_users(const Model& model, std::span<const Range> chunks) {
  std::map<const Parameter*, Users> users;
  for (int stage = 0; stage < std::ssize(chunks); ++stage) {
    for (auto index = static_cast<int>(chunks[stage].begin); index < chunks[stage].end; ++index) {
      for (const Parameter* parameter : model.module(index).parameters()) {
        ++users[parameter].modules;
        users[parameter].stages.insert(stage);
      }
    }
  }
  return users;
}

std::vector<int> find_tied_stages(const std::map<const Parameter*, Users>& users) {
  std::set<int> tied;
  for (const auto& [parameter, user] : users) {
    if (user.stages.size() == 1) continue;
    require(tied.empty() || tied == user.stages, "all tied parameters must join the same pipeline stages, unlike {}",
            parameter->pieces().front().tensor.name);
    tied = user.stages;
  }
  return {tied.begin(), tied.end()};
}

// A backward pass costs two forward passes, and the head does all three at the start of the backward pass.
ChunkCost cost_of(Range chunk, std::span<const int64_t> module_costs) {
  ChunkCost cost;
  for (int64_t index = chunk.begin; index < chunk.end; ++index) {
    (index + 1 == std::ssize(module_costs) ? cost.backward : cost.forward) += module_costs[index];
    cost.backward += 2 * module_costs[index];
  }
  return cost;
}

}  // namespace

Partition::Partition(const Model& model, int stages, int stage) : stage(stage), modules(model.size()) {
  std::vector<int64_t> module_costs(model.size());
  for (int index = 0; index < model.size(); ++index) module_costs[index] = model.module(index).cost();
  chunks = balance(module_costs, stages);
  for (const Range chunk : chunks) costs.push_back(cost_of(chunk, module_costs));

  const auto users = find_users(model, chunks);
  tied_stages = find_tied_stages(users);

  std::map<const Parameter*, int> tied_units;
  for (auto index = static_cast<int>(chunks[stage].begin); index < chunks[stage].end; ++index) {
    ModuleUse& use = modules[index];
    use.backward_reads_weights = index == head() || model.layers[index]->backward_reads_weights();
    UnitPlan own;
    for (Parameter* parameter : model.module(index).parameters()) {
      const Users& user = users.at(parameter);
      if (user.modules == 1) {
        own.parameters.push_back(parameter);
        continue;
      }
      const auto [entry, is_new] = tied_units.emplace(parameter, static_cast<int>(units.size()));
      if (is_new) units.push_back({{parameter}, user.stages.size() > 1, *user.stages.begin() != stage});
      use.units.push_back(entry->second);
    }
    if (own.parameters.empty()) continue;
    use.units.push_back(static_cast<int>(units.size()));
    units.push_back(std::move(own));
  }
}

}  // namespace braid
