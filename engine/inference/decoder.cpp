#include "engine/inference/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/check.h"

namespace braid {

Decoder::Decoder(LocalModel& local, int64_t capacity, int64_t vocab)
    : local_(local),
      program_(forward_program(local, 1)),
      vocab_(vocab),
      cache_(local.arena, capacity),
      ids_(local.device.allocate_pinned(2 * capacity * size_of(DType::i32))),
      logits_(local.device.allocate_pinned(vocab * size_of(DType::f32))) {}

std::span<const float> Decoder::extend(std::span<const int32_t> ids) {
  Stream& stream = local_.device.compute();
  const int64_t count = std::ssize(ids);
  int32_t* positions = std::ranges::copy(ids, reinterpret_cast<int32_t*>(ids_.get())).out;
  std::iota(positions, positions + count, static_cast<int32_t>(cache_.length()));
  const Buffer given = local_.arena.allocate(Category::buffers, DType::i32, 2, count);
  stream.upload(given, ids_.get());
  cache_.advance(count);

  const MicroBatch batch{
      .sequences = 1, .length = count, .inputs = given.slice_rows({0, 1}), .positions = given.slice_rows({1, 2})};
  const auto download = [&](const MicroBatch& /*last_token*/, Tensor predicted) {
    const Buffer logits = local_.arena.allocate(Category::activations, DType::f32, 1, vocab_);
    local_.device.operators().convert(logits, predicted, Write::assign);
    stream.download(logits_.get(), logits);
  };
  execute(program_, local_, {.batches = {&batch, 1}, .on_predictions = download, .cache = &cache_});
  stream.synchronize();
  return {reinterpret_cast<const float*>(logits_.get()), static_cast<size_t>(vocab_)};
}

int32_t choose_token(std::span<const float> logits, double temperature, double top_p, double uniform) {
  require<DataError>(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }),
                     "the model's logits are not finite; its weights may be those of a run that diverged");
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (top_p < 1) std::ranges::stable_sort(ids, std::greater(), [&](int32_t id) { return logits[id]; });
  std::vector<double> sums(ids.size());
  std::transform_inclusive_scan(ids.begin(), ids.end(), sums.begin(), std::plus(),
                                [&](int32_t id) { return std::exp((logits[id] - *best) / temperature); });
  const auto last = std::ranges::lower_bound(sums, top_p * sums.back());
  return ids[std::upper_bound(sums.begin(), last, uniform * *last) - sums.begin()];
}

}  // namespace braid
