#include "engine/inference/decoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/check.h"

namespace braid {

Decoder::Decoder(const Stage& stage, int64_t capacity, int64_t vocab)
    : stage_(stage),
      vocab_(vocab),
      cache_(stage.arena, capacity),
      ids_(stage.device.allocate_pinned(2 * capacity * size_of(DType::i32))),
      logits_(stage.device.allocate_pinned(vocab * size_of(DType::f32))) {
  for (Unit& unit : stage.units) unit.lend_weights();
}

std::span<const float> Decoder::extend(std::span<const int32_t> ids) {
  Stream& stream = stage_.device.compute();
  const int64_t count = std::ssize(ids);
  int32_t* positions = std::ranges::copy(ids, reinterpret_cast<int32_t*>(ids_.get())).out;
  std::iota(positions, positions + count, static_cast<int32_t>(cache_.length()));
  const Buffer given = stage_.arena.allocate(Category::buffers, DType::i32, 2, count);
  stream.upload(given, ids_.get());
  cache_.advance(count);

  Pass pass{.device = stage_.device,
            .arena = stage_.arena,
            .tensor_group = stage_.groups.tensor,
            .options = stage_.options,
            .batch = {.sequences = 1,
                      .length = count,
                      .inputs = given.slice_rows({0, 1}),
                      .positions = given.slice_rows({1, 2})},
            .cache = &cache_};
  Buffer activation;
  for (const auto& layer : stage_.model.layers) {
    Saved unused;
    activation = layer->forward(pass, activation, unused);
  }
  pass.batch.length = 1;
  const Buffer predicted = stage_.model.head->predict(pass, activation.view(activation.slice_rows({count - 1, count})));
  const Buffer logits = pass.allocate(DType::f32, 1, vocab_);
  pass.operators().convert(logits, predicted, Write::assign);
  stream.download(logits_.get(), logits);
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
