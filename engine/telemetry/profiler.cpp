#include "engine/telemetry/profiler.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Span, kind, name, stream, call_id, bytes, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankTimeline, clock, start, seconds, waited, spans)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFacts, host, device, data, tensor, pipeline, cost, parameters, bytes)

namespace {

constexpr Range early_steps{2, 7};  // of a job, whose first warms up
constexpr int64_t timing_period = 100;
constexpr size_t steps_in_profile = 8;
constexpr size_t most_pending_steps = 16;

template <class T>
std::string pack(const T& value) {
  std::string bytes;
  nlohmann::json::to_cbor(value, bytes);
  return bytes;
}

template <class T>
std::vector<T> unpack_each(const std::vector<std::string>& packed) {
  std::vector<T> values;
  values.reserve(packed.size());
  for (const std::string& bytes : packed) values.push_back(nlohmann::json::from_cbor(bytes).get<T>());
  return values;
}

}  // namespace

Profiler::Profiler(const Config& config, const World& world, TimedDevice& device, RankFacts facts, Log log)
    : config_(config), world_(world), device_(device), facts_(std::move(facts)), log_(std::move(log)) {}

bool Profiler::is_traced(int64_t step) const {
  return Range{0, config_.telemetry.trace_steps}.contains(step - config_.telemetry.trace_from);
}

bool Profiler::is_timed(int64_t step, int64_t taken) const {
  if (config_.output.empty()) return false;
  return is_traced(step) || early_steps.contains(taken) || (taken > 1 && step % timing_period == 0);
}

void Profiler::start_step(int64_t step) {
  step_ = step;
  const int64_t first = std::max(step, config_.telemetry.trace_from);
  if (++taken_ == 1 && config_.telemetry.trace_steps > 0 && (!is_traced(first) || first > config_.train.steps)) {
    log_(fmt::format("nothing will be traced: telemetry.trace_from is {}, and this job takes steps {} to {}",
                     config_.telemetry.trace_from, step, config_.train.steps));
  }
  if (is_timed(step_, taken_)) device_.start_step();
}

void Profiler::finish_step() {
  if (!is_timed(step_, taken_)) return;
  pending_.push_back({step_, device_.finish_step()});
  // Replicas that step alone publish only when they meet, and the profile would then forget the older steps anyway.
  const auto untraced = [&](const TimedStep& timed) { return !is_traced(timed.step); };
  if (std::cmp_greater(std::ranges::count_if(pending_, untraced), steps_in_profile)) {
    pending_.erase(std::ranges::find_if(pending_, untraced));
  }
}

// In pairs, since World::all_gather() over all would send every rank's value to every rank.
std::vector<std::string> Profiler::collect(std::string value) const {
  constexpr std::string_view purpose = "handing in a step's times";
  if (world_.rank() > 0) {
    world_.all_gather(purpose, std::array{0, world_.rank()}, value);
    return {};
  }
  std::vector values{std::move(value)};
  for (int rank = 1; rank < world_.size(); ++rank) {
    values.push_back(world_.all_gather(purpose, std::array{0, rank}, "").back());
  }
  return values;
}

void Profiler::publish(bool last) {
  if (pending_.empty() || (!last && is_timed(step_ + 1, taken_ + 1) && pending_.size() < most_pending_steps)) return;
  if (!std::exchange(introduced_, true)) profile_.ranks = unpack_each<RankFacts>(collect(pack(facts_)));
  for (size_t i = 0; i < pending_.size(); ++i) publish(std::move(pending_[i]), /*newest=*/i + 1 == pending_.size());
  pending_.clear();
  if (world_.rank() == 0) profile_.save(config_.output / Profile::file_name);
  world_.barrier();  // or the next step would show the other ranks waiting for this work
}

void Profiler::publish(TimedStep timed, bool newest) {
  const std::vector<int> shown = shown_ranks(world_.size());
  if (!is_traced(timed.step) && !(newest && std::ranges::binary_search(shown, world_.rank()))) {
    std::erase_if(timed.timeline.spans, [](const Span& span) { return span.call_id.empty(); });
  }
  const std::vector<std::string> timelines = collect(pack(timed.timeline));
  if (world_.rank() > 0) return;

  const StepAnalysis analysis(unpack_each<RankTimeline>(timelines), profile_.ranks);
  if (profile_.steps.size() == steps_in_profile) profile_.steps.erase(profile_.steps.begin());
  Profile::Step& step = profile_.steps.emplace_back(Profile::Step{timed.step});
  for (int rank = 0; rank < world_.size(); ++rank) step.ranks.push_back(analysis.split(rank));
  if (newest) {
    profile_.timeline.clear();
    for (const int rank : shown) profile_.timeline.push_back(analysis.row(rank));
  }

  if (!is_traced(timed.step)) return;
  if (!trace_) {
    const std::filesystem::path path = config_.output / fmt::format("trace-{}.json", timed.step);
    trace_.emplace(path, profile_.ranks, analysis.start());
    log_(fmt::format("trace for Perfetto: {}", path.string()));
  }
  trace_->append(timed.step, analysis);
}

}  // namespace braid
