#include "data/samples.h"

#include "core/check.h"

namespace braid {
namespace {

// Cuts a run into samples of seq_len + 1 tokens, each starting with the last token of the one before.
class OrderedSamples final : public Dataset {
 public:
  OrderedSamples(TokenRun run, int64_t seq_len) : run_(std::move(run)), seq_len_(seq_len) {}

  int64_t size() const override { return ceil_div(run_.tokens.size() - 1, seq_len_); }

  void read(int64_t index, const Sample& sample) const override {
    require(std::ssize(sample.inputs) == seq_len_, "a sample has {} tokens", seq_len_);
    std::ranges::fill(sample.targets, masked_target);
    read_predictions(*run_.stream, tokens_of(index), sample.inputs, sample.targets);
  }

  // Samples past the end are wholly masked, so they can fill up a batch.
  int64_t target_count(int64_t sample) const override {
    const Range tokens = tokens_of(sample);
    return tokens.empty() ? 0 : run_.stream->count_targets({tokens.begin + 1, tokens.end});
  }

 private:
  Range tokens_of(int64_t sample) const {
    require(sample >= 0, "there is no sample {}", sample);
    return sample < size()
               ? Range{0, seq_len_ + 1}.shifted(run_.tokens.begin + sample * seq_len_).intersect(run_.tokens)
               : Range{};
  }

  TokenRun run_;
  int64_t seq_len_;
};

}  // namespace

void read_predictions(const TokenStream& stream, Range tokens, std::span<int32_t> inputs, std::span<int32_t> targets) {
  if (tokens.empty()) return;
  std::vector<int32_t> ids(tokens.size());
  stream.read(tokens.begin, ids);
  std::copy(ids.begin(), ids.end() - 1, inputs.begin());
  stream.mask_prompts(tokens.begin, ids);
  std::copy(ids.begin() + 1, ids.end(), targets.begin());
}

std::unique_ptr<Dataset> stream_samples(TokenRun run, int64_t seq_len) {
  return std::make_unique<OrderedSamples>(std::move(run), seq_len);
}

}  // namespace braid
