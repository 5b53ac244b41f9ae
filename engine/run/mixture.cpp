#include "engine/run/mixture.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include <fmt/core.h>

#include "data/order.h"

namespace braid {
namespace {

/// How many samples each source with a weight has given while the counter went from 0 to `samples`.
std::vector<int64_t> turns_of(std::span<const SourceRecord> sources, int64_t samples) {
  std::vector<double> weights;
  for (const SourceRecord& source : sources) {
    if (source.weight > 0) weights.push_back(source.weight);
  }
  return count_turns(weights, samples);
}

/// The same for the job's sources, in passes, with what was read before.
std::vector<double> passes_at(const Job& job, const CheckpointInfo& state, int64_t samples) {
  const std::vector<int64_t> turns = count_turns(job.config.data.train_weights, samples);
  std::vector<double> passes;
  for (size_t i = 0; i < std::min(turns.size(), job.data.train_sources.size()); ++i) {
    const int64_t start = state.data.sources.empty() ? 0 : state.data.sources[i].place.start;
    passes.push_back(static_cast<double>(start + turns[i]) /
                     static_cast<double>(job.data.train_sources[i].pass->size()));
  }
  return passes;
}

/// What the steps after `step` will read.
int64_t samples_after(const Job& job, int64_t step) {
  const BatchSchedule batches = job.batches();
  const std::vector<int64_t> firsts = batches.changes();
  const Range left{step + 1, job.config.train.steps + 1};
  int64_t samples = 0;
  for (size_t i = 0; i < firsts.size(); ++i) {
    const Range steps = left.intersect({firsts[i], i + 1 < firsts.size() ? firsts[i + 1] : left.end});
    if (!steps.empty()) samples += steps.size() * batches.at(firsts[i]);
  }
  return samples;
}

}  // namespace

int64_t carry_over_sources(CheckpointInfo& state, std::vector<SourceRecord> now) {
  std::vector<SourceRecord>& before = state.data.sources;
  const std::vector<int64_t> turns = turns_of(before, state.samples);
  const size_t listed = now.size();

  // Where the counter means the same in both, it goes on, and the sources take the turns that they would have.
  if (listed > 0 && turns == turns_of(now, state.samples) &&
      std::ranges::equal(now, std::span(before).first(listed), {}, &SourceRecord::fingerprint,
                         &SourceRecord::fingerprint)) {
    for (size_t i = 0; i < listed; ++i) before[i].weight = now[i].weight;
    return static_cast<int64_t>(listed);
  }

  // A source may be listed twice. Its entries are then paired in order, and a further one gets a shuffle of its own.
  std::map<std::string, std::deque<SourcePlace>> places;
  std::set<std::pair<std::string, int64_t>> shuffles;
  for (size_t i = 0; i < before.size(); ++i) {
    const auto& [fingerprint, weight, place] = before[i];
    places[fingerprint].push_back({place.order, place.start + (i < turns.size() ? turns[i] : 0)});
    shuffles.emplace(fingerprint, place.order);
  }
  int64_t carried = 0;
  for (auto& [fingerprint, weight, place] : now) {
    std::deque<SourcePlace>& left = places[fingerprint];
    if (left.empty()) {
      while (!shuffles.emplace(fingerprint, place.order).second) ++place.order;
    } else {
      place = left.front();
      left.pop_front();
      ++carried;
    }
  }
  for (const auto& [fingerprint, left] : places) {
    for (const SourcePlace& place : left) now.push_back({.fingerprint = fingerprint, .weight = 0, .place = place});
  }
  before = std::move(now);
  state.samples = 0;
  return carried;
}

bool have_same_sources(const DataIdentity& first, const DataIdentity& second) {
  const auto read_by = [](const DataIdentity& data) {
    std::multiset<std::string_view> fingerprints;
    for (const SourceRecord& source : data.sources) {
      if (source.weight > 0) fingerprints.insert(source.fingerprint);
    }
    return fingerprints;
  };
  return !read_by(first).empty() && read_by(first) == read_by(second);
}

std::unique_ptr<Dataset> placed_samples(const Job& job, const CheckpointInfo& state) {
  if (job.data.train_sources.empty()) return nullptr;
  std::vector<SourcePlace> places;
  places.reserve(state.data.sources.size());
  for (const SourceRecord& source : state.data.sources) places.push_back(source.place);
  return order_samples(job.config, job.data.train_sources, places);
}

std::map<std::string, double> count_passes(const Job& job, const CheckpointInfo& state) {
  std::map<std::string, double> by_name;
  const std::vector<double> passes = passes_at(job, state, state.samples);
  for (size_t i = 0; i < passes.size(); ++i) by_name[job.data.train_sources[i].name] = passes[i];
  return by_name;
}

std::vector<std::string> describe_mixture(const Job& job, const CheckpointInfo& state) {
  const std::vector<TrainingSource>& sources = job.data.train_sources;
  const std::vector<double> done = passes_at(job, state, state.samples);
  const std::vector<double> planned = passes_at(job, state, state.samples + samples_after(job, state.step));
  double weights = 0;
  for (const TrainingSource& source : sources) weights += source.weight;
  std::vector<std::string> lines;
  lines.reserve(done.size());
  for (size_t i = 0; i < done.size(); ++i) {
    lines.push_back(fmt::format("mixture: {} gives {:.3g}% of the samples, and makes {:.3f} passes by step {}{}",
                                sources[i].name, 100 * sources[i].weight / weights, planned[i], job.config.train.steps,
                                done[i] > 0 ? fmt::format(", of which {:.3f} are done", done[i]) : ""));
  }
  return lines;
}

std::string list_by_source(const std::map<std::string, double>& values, int decimals) {
  constexpr size_t most_listed = 16;
  std::vector<std::pair<std::string_view, double>> listed(values.begin(), values.end());
  if (listed.size() > most_listed) {
    std::ranges::stable_sort(listed, std::greater(),
                             [](const auto& entry) { return std::isnan(entry.second) ? HUGE_VAL : entry.second; });
    listed.resize(most_listed);
  }
  std::string text;
  for (const auto& [name, value] : listed)
    text += fmt::format("{}{} {:.{}f}", text.empty() ? "" : ", ", name, value, decimals);
  if (values.size() > most_listed) text += fmt::format(", and {} more that are no higher", values.size() - most_listed);
  return text;
}

}  // namespace braid
