#include "braid/plan/ranking.h"

#include <numeric>
#include <queue>
#include <utility>

#include <fmt/ranges.h>

#include "braid/core/check.h"
#include "braid/plan/bounds.h"
#include "braid/plan/seating.h"

namespace braid {
namespace {

/// A layout, and how much is known of it.
struct Candidate {
  enum class Known : std::uint8_t { bound, first_stage, all_stages };

  double seconds;  ///< Which its step does not beat.
  size_t outline;
  size_t tier = 0;
  size_t sharding = 0;
  Known known = Known::bound;

  auto operator<=>(const Candidate&) const = default;
};

// Branch and bound. The candidate with the least time is looked at more closely and put back, so one that comes out
// with all stages rehearsed is the best that is left. Most never come out at all.
class Search {
 public:
  Search(const Planner& planner, const LayoutSpace& space, const std::vector<int>& rank_counts)
      : planner_(planner), space_(space), bounds_(planner, space) {
    for (const int ranks : rank_counts) std::ranges::copy(space.outlines(ranks), std::back_inserter(outlines_));
    for (size_t i = 0; i < outlines_.size(); ++i) {
      if (const std::optional<double> seconds = bounds_.least_seconds(outlines_[i])) queue_.push({*seconds, i});
    }
    possible_ = !queue_.empty();
  }

  std::optional<Plan> next() {
    while (!queue_.empty()) {
      const Candidate candidate = queue_.top();
      queue_.pop();
      if (std::optional<Plan> plan = examine(candidate)) return plan;
    }
    return std::nullopt;
  }

  /// Why no layout could even be tried, if so.
  std::string refusal() const { return !possible_ ? bounds_.refusal() : tried_ ? "" : refusal_; }

 private:
  using enum Candidate::Known;

  std::optional<Plan> examine(Candidate candidate) {
    const Outline& outline = outlines_[candidate.outline];
    if (is_wasteful(candidate)) return std::nullopt;
    const Seating seating(planner_.cluster(), outline.ranks(), planner_.config().train.threads);
    const auto tiers = space_.tiers(outline, seating.node_ranks);
    const bool leads_tier = candidate.sharding == 0;

    const Sharding& sharding = tiers[candidate.tier][candidate.sharding];
    std::optional<Plan> plan;
    if (bounds_.least_bytes(outline, sharding) <= static_cast<double>(planner_.capacity(outline.ranks()))) {
      plan = rehearse(space_.lay_out(outline, sharding), candidate.known);
    }
    if (!plan || !plan->fits()) {
      // The disk takes no more off a device than the host does.
      const bool hopeless = !plan && sharding.offload != Offload::none;
      if (leads_tier && !hopeless && candidate.tier + 1 < tiers.size()) {
        queue_.push({*bounds_.least_seconds(outline), candidate.outline, candidate.tier + 1});
      }
      return std::nullopt;
    }
    if (candidate.known == all_stages) {
      found_.push_back(candidate);
      return plan;
    }
    if (leads_tier && candidate.known == bound) {
      for (size_t other = 1; other < tiers[candidate.tier].size(); ++other) {
        queue_.push({candidate.seconds, candidate.outline, candidate.tier, other});
      }
    }
    // A first stage that is alone waits for no other, but shows what its sharding adds.
    const RankPlan& first = plan->ranks.front();
    const bool alone = std::ssize(plan->ranks) < outline.pipeline;
    candidate.seconds = std::max(plan->step_s, alone ? candidate.seconds + first.waiting_s[0] + first.offload_s : 0);
    candidate.known = alone ? first_stage : all_stages;
    queue_.push(candidate);
    return std::nullopt;
  }

  /// A step further than what is `known`. Only the first tensor rank stands for its group until the last.
  std::optional<Plan> rehearse(const Config& config, Candidate::Known known) {
    if (known == all_stages) return planner_.plan(config);
    try {
      Job job = planner_.job(config);
      tried_ = true;
      std::vector<int> tensor_ranks(config.parallel.tensor);
      std::iota(tensor_ranks.begin(), tensor_ranks.end(), 0);
      std::vector<RankPlan> ranks;
      ranks.reserve(config.parallel.pipeline);
      for (int stage = 0; stage < (known == bound ? 1 : config.parallel.pipeline); ++stage) {
        ranks.push_back({stage * job.replicas() * config.parallel.tensor, stage, tensor_ranks});
      }
      return planner_.estimate(job, ranks, {.capacity = planner_.capacity(job.ranks())});
    } catch (const DeviceError&) {
      return std::nullopt;  // the arena is full
    } catch (const ConfigError& error) {
      refusal_ = error.what();
      return std::nullopt;
    }
  }

  /// Whether it only recomputes more than a layout that was found, or shards in another way.
  bool is_wasteful(const Candidate& candidate) const {
    return std::ranges::any_of(found_, [&](const Candidate& found) {
      Outline recomputing = outlines_[found.outline];
      const Recompute less = std::exchange(recomputing.recompute, outlines_[candidate.outline].recompute);
      return recomputing == outlines_[candidate.outline] && less <= recomputing.recompute &&
             found.tier <= candidate.tier;
    });
  }

  const Planner& planner_;
  const LayoutSpace& space_;
  Bounds bounds_;
  std::vector<Outline> outlines_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue_;
  std::vector<Candidate> found_;
  bool possible_ = false;  // for some outline
  bool tried_ = false;
  std::string refusal_;
};

}  // namespace

// A CPU's cores can go to ranks or to their threads, so there it may have a choice.
std::vector<int> rank_counts(const Planner& planner) {
  const Config& config = planner.config();
  const ParallelConfig& parallel = config.parallel;
  const std::set<std::string_view> given = given_layout_keys(config);
  const int64_t least = int64_t{parallel.data.value_or(1)} * parallel.tensor * parallel.pipeline;
  if (least > 1 << 20) planner.job(config);  // which refuses it
  const bool complete = given.contains("parallel.tensor") && given.contains("parallel.pipeline");
  if (parallel.data && (complete || !parallel.automatic)) return {static_cast<int>(least)};

  const int64_t most = std::max<int64_t>(1, planner.filling_ranks() / least);
  const bool open = planner.cluster().device.kind == DeviceKind::cpu && !config.train.threads;
  std::vector<int> counts = open ? divisors_of(most) : std::vector{static_cast<int>(most)};
  for (int& count : counts) count *= static_cast<int>(least);
  return counts;
}

std::vector<Plan> rank_layouts(const Planner& planner, std::optional<int> ranks, int count) {
  planner.require_free_replicas();
  const Config& config = planner.config();
  const auto fixed = config.parallel.automatic ? given_layout_keys(config) : std::set<std::string_view>{};
  const LayoutSpace space(config, fixed);
  const std::vector<int> counts = ranks ? std::vector{*ranks} : rank_counts(planner);
  Search search(planner, space, counts);
  std::vector<Plan> plans;
  while (std::ssize(plans) < count) {
    std::optional<Plan> plan = search.next();
    if (!plan) break;
    plans.push_back(std::move(*plan));
  }
  std::ranges::stable_sort(plans, {}, &Plan::step_s);
  if (!plans.empty()) return plans;

  require<ConfigError>(search.refusal().empty(), "{}", search.refusal());
  fail<ConfigError>("{}: no layout of {} ranks fits on {}{}. Use more devices, or a shorter data.seq_len.",
                    config.locate("parallel"), fmt::join(counts, " or "),
                    planner.cluster().name.value_or("the cluster"),
                    fixed.empty() ? "" : fmt::format(" with {} as set", fmt::join(fixed, ", ")));
}

}  // namespace braid
