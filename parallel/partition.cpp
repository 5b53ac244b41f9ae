#include "parallel/partition.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "core/check.h"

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

Partition::Partition(const Model& model, const Pipeline& pipeline, int stage, std::span<const int64_t> chunk_sizes,
                     const RoleOf& role_of)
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
    std::map<Role, std::vector<Parameter*>> own;
    for (Parameter* parameter : model.module(index).parameters()) {
      const Users& user = users.at(parameter);
      const Role role = role_of ? role_of(*parameter) : Role::dense;
      if (user.modules == 1) {
        own[role].push_back(parameter);
        continue;
      }
      const auto [entry, is_new] = tied_units.emplace(parameter, static_cast<int>(units.size()));
      if (is_new) units.push_back({{parameter}, user.stages.size() > 1, *user.stages.begin() != stage, role});
      use.units.push_back(entry->second);
    }
    for (auto& [role, parameters] : own) {
      use.units.push_back(static_cast<int>(units.size()));
      units.push_back({.parameters = std::move(parameters), .role = role});
    }
  }
}

namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

struct Cut {
  double score = impossible;
  std::vector<Range> runs;
};

/// The cut with the lowest score, where `extend(score, cost)` scores one more run. `sums` are the costs' prefix sums.
template <class Extend>
Cut best_cut(const std::vector<int64_t>& sums, int chunks, const Extend& extend) {
  std::vector<Cut> best(sums.size());  // of each prefix, with the runs so far
  best.front().score = 0;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    std::vector<Cut> longer(sums.size());
    for (int64_t end = 1; end < std::ssize(sums); ++end) {
      // Among equals the earlier runs are the shorter ones, since earlier stages hold more micro-batches.
      for (int64_t begin = 0; begin < end; ++begin) {
        const double score = extend(best[begin].score, static_cast<double>(sums[end] - sums[begin]));
        if (score >= longer[end].score) continue;
        longer[end] = {score, best[begin].runs};
        longer[end].runs.push_back({begin, end});
      }
    }
    best = std::move(longer);
  }
  return best.back();
}

}  // namespace

std::vector<Range> balance(std::span<const int64_t> costs, int chunks) {
  require(1 <= chunks && chunks <= std::ssize(costs), "{} modules do not fill {} chunks", costs.size(), chunks);
  std::vector<int64_t> sums(costs.size() + 1);
  std::partial_sum(costs.begin(), costs.end(), sums.begin() + 1);

  const double pace = best_cut(sums, chunks, [](double worst, double cost) { return std::max(worst, cost); }).score;
  const auto squares = [&](double total, double cost) { return cost > pace ? impossible : total + cost * cost; };
  return best_cut(sums, chunks, squares).runs;
}

}  // namespace braid
