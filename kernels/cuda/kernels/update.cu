#include "kernels/cuda/kernels/update.cuh"

namespace braid::cuda {
namespace {

struct AdamWRule {
  Moments moments;
  float kept;  // of a weight, after its decay
  float step_size;

  template <int N>
  __device__ void apply(Floats<N>& weights, const Floats<N>& gradient, int64_t index) const {
    const MomentValues<N> now = moments.advance(gradient, index);
    for_lanes<N>([&](int i) {
      weights[i] = fmaf(kept, weights[i], -(step_size * now.first[i] / moments.denominator(now.second[i])));
    });
  }
};

struct SgdRule {
  float* velocity;  // may be null
  float momentum;
  float rate;
  float weight_decay;

  template <int N>
  __device__ void apply(Floats<N>& weights, const Floats<N>& gradient, int64_t index) const {
    Floats<N> step = tabulate<N>([&](int i) { return fmaf(weight_decay, weights[i], gradient[i]); });
    if (velocity) {
      const Floats<N> previous = load<N>(velocity + index);
      for_lanes<N>([&](int i) { step[i] = fmaf(momentum, previous[i], step[i]); });
      store(velocity + index, step);
    }
    for_lanes<N>([&](int i) { weights[i] = fmaf(-rate, step[i], weights[i]); });
  }
};

/// Clips, updates and rounds in one pass.
template <class Rule, int N>
__global__ void update_kernel(const Shard shard, const Rule rule) {
  if (shard.skipped()) return;
  const float clip = shard.clip();
  for_grid<N>(shard.count, [&](int64_t index) {
    Floats<N> weights = load<N>(shard.weights + index);
    rule.apply(weights, shard.clipped_gradient<N>(index, clip), index);
    shard.assign(index, weights);
  });
}

template <class Rule>
void apply(const Queue& queue, const Update& update, const Rule& rule, Tensor state, Tensor more_state) {
  const Shard shard(update);
  with_width<4>({update.weights, update.rounded, update.gradient, state, more_state}, {shard.count}, [&]<int N>() {
    launch(update_kernel<Rule, N>, update_grid(shard.count / N), queue.stream, shard, rule);
  });
}

}  // namespace

void adamw(const Queue& queue, const Update& update, const AdamW& rule) {
  const AdamWRule constants{.moments = Moments(rule),
                            .kept = static_cast<float>(1 - double{update.rate} * update.weight_decay),
                            .step_size = static_cast<float>(update.rate / bias_correction(rule.beta1, rule.step))};
  apply(queue, update, constants, rule.first_moment, rule.second_moment);
}

void sgd(const Queue& queue, const Update& update, Tensor velocity, float momentum) {
  apply(queue, update, SgdRule{pointer<float>(velocity), momentum, update.rate, update.weight_decay}, velocity, {});
}

}  // namespace braid::cuda
