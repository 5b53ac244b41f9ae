#include "braid/data/samples.h"

#include "braid/core/check.h"
#include "braid/data/permutation.h"

namespace braid {
namespace {

// Cuts a run into samples of seq_len + 1 tokens, each starting with the last token of the one before.
class OrderedSamples final : public Dataset {
 public:
  OrderedSamples(TokenRun run, int64_t seq_len) : run_(std::move(run)), seq_len_(seq_len) {}

  int64_t size() const override { return ceil_div(run_.tokens.size() - 1, seq_len_); }

  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const override {
    require(std::ssize(inputs) == seq_len_ && std::ssize(targets) == seq_len_, "a sample has {} tokens", seq_len_);
    std::ranges::fill(inputs, 0);
    std::ranges::fill(targets, masked_target);
    const int64_t count = target_count(sample);
    if (count == 0) return;
    std::vector<int32_t> ids(count + 1);
    run_.stream->read(run_.tokens.begin + sample * seq_len_, ids);
    std::copy_n(ids.begin(), count, inputs.begin());
    std::copy_n(ids.begin() + 1, count, targets.begin());
  }

  // Samples past the end are wholly masked, so they can fill up a batch.
  int64_t target_count(int64_t sample) const override {
    require(sample >= 0, "there is no sample {}", sample);
    return sample < size() ? std::min(seq_len_, run_.tokens.size() - 1 - sample * seq_len_) : 0;
  }

 private:
  TokenRun run_;
  int64_t seq_len_;
};

// Goes through a dataset again and again.
class RepeatedSamples final : public Dataset {
 public:
  RepeatedSamples(std::unique_ptr<Dataset> pass, std::optional<uint64_t> shuffle_seed) : pass_(std::move(pass)) {
    if (shuffle_seed) pass_keys_.emplace(*shuffle_seed, "data order");
  }

  int64_t size() const override { return pass_->size(); }
  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const override {
    pass_->read(index_in_pass(sample), inputs, targets);
  }
  int64_t target_count(int64_t sample) const override { return pass_->target_count(index_in_pass(sample)); }

 private:
  int64_t index_in_pass(int64_t sample) const {
    if (!pass_keys_) return sample % size();
    const auto words = pass_keys_->words(sample / size());
    return permute(sample % size(), size(), uint64_t{words[0]} << 32 | words[1]);
  }

  std::unique_ptr<Dataset> pass_;
  std::optional<RandomSequence> pass_keys_;
};

}  // namespace

std::unique_ptr<Dataset> training_samples(TokenRun run, int64_t seq_len, std::optional<uint64_t> shuffle_seed) {
  run.tokens.end -= (run.tokens.size() - 1) % seq_len;
  return std::make_unique<RepeatedSamples>(std::make_unique<OrderedSamples>(std::move(run), seq_len), shuffle_seed);
}

std::unique_ptr<Dataset> validation_samples(TokenRun run, int64_t seq_len) {
  return std::make_unique<OrderedSamples>(std::move(run), seq_len);
}

}  // namespace braid
