#include "engine/step/validation.h"

#include <algorithm>
#include <numeric>

namespace braid {
namespace {

std::vector<ValidationSource> sources_to_score(const Job& job) {
  if (!job.data.validation_sources.empty()) return job.data.validation_sources;
  return {{.samples = {0, job.validation_samples}}};
}

/// Where each source starts once those before it are filled up, and then where the last one ends.
std::vector<int64_t> padded_starts(std::span<const ValidationSource> sources, int64_t micro_batch) {
  std::vector<int64_t> starts{0};
  for (const ValidationSource& source : sources)
    starts.push_back(starts.back() + round_up(source.samples.size(), micro_batch));
  return starts;
}

class PaddedSources final : public Dataset {
 public:
  PaddedSources(const Dataset& samples, std::span<const ValidationSource> sources, int64_t micro_batch)
      : samples_(samples), sources_(sources), starts_(padded_starts(sources, micro_batch)) {}

  Range samples_of(size_t source) const { return {starts_[source], starts_[source + 1]}; }

  int64_t size() const override { return starts_.back(); }
  void read(int64_t index, const Sample& sample) const override {
    if (const std::optional<int64_t> found = find(index)) return samples_.read(*found, sample);
    std::ranges::fill(sample.targets, masked_target);
  }
  int64_t target_count(int64_t index) const override {
    const std::optional<int64_t> found = find(index);
    return found ? samples_.target_count(*found) : 0;
  }

 private:
  std::optional<int64_t> find(int64_t index) const {
    const size_t source = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    const Range own = sources_[source].samples;
    const int64_t sample = own.begin + index - starts_[source];
    return own.contains(sample) ? std::optional(sample) : std::nullopt;
  }

  const Dataset& samples_;
  std::span<const ValidationSource> sources_;
  std::vector<int64_t> starts_;
};

}  // namespace

int64_t scored_samples(const Job& job) {
  return padded_starts(sources_to_score(job), job.config.train.micro_batch).back();
}

Score score_validation(const Job& job, Trainer& trainer, const Dataset& samples) {
  const int64_t micro_batch = job.config.train.micro_batch;
  const std::vector<ValidationSource> sources = sources_to_score(job);
  const PaddedSources padded(samples, sources, micro_batch);
  const std::vector<double> losses = trainer.evaluate(padded);

  Score score;
  double weights = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto [begin, end] = padded.samples_of(i);
    int64_t tokens = 0;
    for (int64_t sample = begin; sample < end; ++sample) tokens += padded.target_count(sample);
    const auto count = static_cast<double>(std::max<int64_t>(tokens, 1));
    const double sum = std::accumulate(losses.begin() + begin / micro_batch, losses.begin() + end / micro_batch, 0.0);
    if (sources.size() > 1) score.val_loss_by_source[sources[i].name] = sum / count;
    const std::optional<double> weight = sources[i].weight;
    score.loss += weight ? *weight * (sum / count) : sum;
    weights += weight.value_or(count);
    score.tokens += tokens;
  }
  score.loss /= weights;
  return score;
}

}  // namespace braid
