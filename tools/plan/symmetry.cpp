#include "tools/plan/symmetry.h"

#include <map>

#include "parallel/context/shares.h"

namespace braid {

RankPlacement::RankPlacement(const Cluster& cluster, int ranks, std::optional<int> given_threads) {
  const auto up = [](int64_t value, int64_t divisor) { return static_cast<int>(ceil_div(value, divisor)); };
  const bool cores = cluster.device.kind == DeviceKind::cpu;
  const int own = cluster.node.devices;
  const int room = std::max(1, own / (cores ? given_threads.value_or(1) : 1));
  node_ranks = std::min(ranks, std::max(room, up(ranks, cluster.nodes.value_or(ranks))));
  nodes = up(ranks, node_ranks);

  threads = cores ? given_threads.value_or(std::max(1, own / node_ranks)) : 1;
  const int64_t wanted = int64_t{node_ranks} * threads;
  devices = static_cast<int>(std::min(int64_t{ranks} * threads, int64_t{nodes} * own));
  sharers = up(wanted, own);
  // The system moves threads between cores, but a rank stays on its GPU.
  const double share = cores ? std::min(1.0, own / static_cast<double>(wanted)) : 1.0 / sharers;
  speed = share * (1 + (threads - 1) * cluster.efficiency.threads);
}

namespace {

std::vector<int64_t> outline_pieces(const Model& model) {
  std::vector<int64_t> strategy;
  for (int index = 0; index < model.size(); ++index) {
    for (const Parameter* parameter : model.module(index).parameters()) {
      for (const Piece& piece : parameter->pieces()) {
        strategy.insert(strategy.end(), {piece.box.rows.size(), piece.box.columns.size(), piece.owner});
      }
    }
  }
  return strategy;
}

std::vector<std::vector<int>> alike_tensor_ranks(const Job& job) {
  std::vector<std::vector<int>> classes{{0}};  // it alone adds biases and residuals
  std::map<std::vector<int64_t>, size_t> class_of;
  for (int rank = 1; rank < job.config.parallel.tensor; ++rank) {
    const std::vector<int64_t> strategy =
        job.task.model ? std::vector<int64_t>{rank} : outline_pieces(job.models.make(rank));
    const auto [entry, is_new] = class_of.emplace(strategy, classes.size());
    if (is_new) classes.emplace_back();
    classes[entry->second].push_back(rank);
  }
  return classes;
}

bool shares_evenly(const Job& job, int tensor_rank) {
  const int ranks = job.layout.context;
  const std::vector<ContextShare> shares =
      share_attention(job.models.attention_runs(tensor_rank), round_up(job.config.data.seq_len, ranks), ranks);
  const auto counts = [](const ContextShare::Heads& heads) {
    return std::pair(heads.shape.heads, heads.shape.kv_heads);
  };
  return std::ranges::all_of(shares, [&](const ContextShare& share) {
    return share.queries == shares.front().queries &&
           std::ranges::equal(share.heads, shares.front().heads, {}, counts, counts);
  });
}

// Uneven shares make a rank's messages depend on its place, so then no two count as alike.
std::vector<std::vector<int>> alike_context_ranks(const Job& job, const std::vector<std::vector<int>>& tensor_classes) {
  const auto is_even = [&](const std::vector<int>& alike) { return shares_evenly(job, alike.front()); };
  const bool even = job.layout.context == 1 || (!job.task.model && std::ranges::all_of(tensor_classes, is_even));
  std::vector<std::vector<int>> classes(even ? 1 : job.layout.context);
  for (int rank = 0; rank < job.layout.context; ++rank) classes[even ? 0 : rank].push_back(rank);
  return classes;
}

}  // namespace

std::vector<RankPlan> distinct_ranks(const Job& job) {
  const std::vector<std::vector<int>> classes = alike_tensor_ranks(job);
  const std::vector<std::vector<int>> context_classes = alike_context_ranks(job, classes);
  std::vector<RankPlan> ranks;
  for (int stage = 0; stage < job.config.parallel.pipeline; ++stage) {
    for (const std::vector<int>& parts : context_classes) {
      for (const std::vector<int>& alike : classes) {
        ranks.push_back({.rank = job.layout.rank_at({.tensor = alike[0], .pipeline = stage, .context = parts[0]}),
                         .stage = stage,
                         .tensor_ranks = alike,
                         .context_ranks = parts});
      }
    }
  }
  return ranks;
}

void restrict_to_ranks(std::span<meta::Trace> traces, std::span<const RankPlan> ranks) {
  const auto renumbered = [&](int rank) {
    const auto found = std::ranges::lower_bound(ranks, rank, {}, &RankPlan::rank);
    return found != ranks.end() && found->rank == rank ? static_cast<int>(found - ranks.begin()) : -1;
  };
  for (meta::Trace& trace : traces) {
    for (meta::Trace::Group& group : trace.groups) {
      std::ranges::transform(group.members, group.members.begin(), renumbered);
      std::erase(group.members, -1);
    }
    std::erase_if(trace.records, [&](const auto& record) { return record.peer >= 0 && renumbered(record.peer) < 0; });
    for (meta::Record& record : trace.records) record.peer = renumbered(record.peer);
  }
}

}  // namespace braid
