#include "parallel/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/check.h"
#include "parallel/pipeline/balance.h"

namespace braid {
namespace {

struct Users {
  int modules = 0;
  std::set<int> stages;
};

std::map<const Parameter*, Users> find_users(const Model& model, std::span<const int> stage_of_module) {
  std::map<const Parameter*, Users> users;
  for (int index = 0; index < model.size(); ++index) {
    for (const Parameter* parameter : model.module(index).parameters()) {
      ++users[parameter].modules;
      users[parameter].stages.insert(stage_of_module[index]);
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

// Each of a layer's three passes costs about the same, and the head does all of its three with the input gradient.
ChunkCost cost_of(Range chunk, std::span<const int64_t> module_costs) {
  const Range layers = chunk.intersect({0, std::ssize(module_costs) - 1});
  const int64_t each =
      std::accumulate(module_costs.begin() + layers.begin, module_costs.begin() + layers.end, int64_t{1});
  return {each, each + (layers == chunk ? 0 : 3 * module_costs.back()), each};
}

std::vector<Range> runs_with(std::span<const int64_t> sizes) {
  std::vector<Range> runs(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) runs[i] = Range{0, sizes[i]}.shifted(i == 0 ? 0 : runs[i - 1].end);
  return runs;
}

}  // namespace

Partition::Partition(const Model& model, const Pipeline& pipeline, int stage, std::span<const int64_t> chunk_sizes)
    : stage(stage), modules(model.size()) {
  std::vector<int64_t> module_costs(model.size());
  for (int index = 0; index < model.size(); ++index) module_costs[index] = model.module(index).cost();
  chunks = chunk_sizes.empty() ? balance(module_costs, pipeline.chunks()) : runs_with(chunk_sizes);
  require(std::ssize(chunks) == pipeline.chunks() && chunks.back().end == model.size() &&
              std::ranges::none_of(chunks, &Range::empty),
          "the sizes do not cut {} modules into {} chunks", model.size(), pipeline.chunks());

  std::vector<int> stage_of_module;
  for (int chunk = 0; chunk < pipeline.chunks(); ++chunk) {
    costs.push_back(cost_of(chunks[chunk], module_costs));
    stage_of_module.resize(chunks[chunk].end, pipeline.stage_of(chunk));
  }
  const auto users = find_users(model, stage_of_module);
  tied_stages = find_tied_stages(users);
  for (const auto& [parameter, user] : users) most_uses = std::max(most_uses, user.modules);

  std::map<const Parameter*, int> tied_units;
  for (int index = 0; index < model.size(); ++index) {
    if (stage_of_module[index] != stage) continue;
    own_modules.push_back(index);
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
