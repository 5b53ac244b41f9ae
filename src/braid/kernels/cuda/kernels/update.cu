#include <cfloat>
#include <cmath>

#include "braid/kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {
namespace {

struct Shard {
  float* weights;
  __nv_bfloat16* rounded;  // may be null
  const float* gradient;
  const double* squared_norm;
  int64_t count;
  float clip_norm;
};

// Every product that meets a sum is spelled as fmaf(). Otherwise the compiler chooses which to fuse, for each packet
// width anew, and an element's bits would depend on where its shard begins and ends.

struct AdamWRule {
  float* first_moment;
  float* second_moment;
  float beta1, beta2;
  float rest1, rest2;  // 1 - beta, which is rounded from fp64
  float kept;          // of a weight, after its decay
  float step_size;
  float root_correction;
  float epsilon;

  template <int N>
  __device__ void apply(Floats<N>& weights, const Floats<N>& gradient, int64_t index) const {
    Floats<N> first = load<N>(first_moment + index);
    Floats<N> second = load<N>(second_moment + index);
    for_lanes<N>([&](int i) {
      first[i] = fmaf(beta1, first[i], rest1 * gradient[i]);
      second[i] = fmaf(beta2, second[i], rest2 * gradient[i] * gradient[i]);
      const float step = step_size * first[i] / fmaf(sqrtf(second[i]), root_correction, epsilon);
      weights[i] = fmaf(kept, weights[i], -step);
    });
    store(first_moment + index, first);
    store(second_moment + index, second);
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
  const double squared_norm = *shard.squared_norm;
  if (!(squared_norm <= DBL_MAX)) return;
  const float clip =
      shard.clip_norm > 0 ? fminf(1, static_cast<float>(shard.clip_norm / (sqrt(squared_norm) + 1e-6))) : 1;
  for_grid<N>(shard.count, [&](int64_t index) {
    Floats<N> weights = load<N>(shard.weights + index);
    const Floats<N> gradient = load<N>(shard.gradient + index);
    rule.apply(weights, tabulate<N>([&](int i) { return gradient[i] * clip; }), index);
    store(shard.weights + index, weights);
    if (shard.rounded) store(shard.rounded + index, weights);
  });
}

template <class Rule>
void apply(const Queue& queue, const Update& update, const Rule& rule, Tensor state, Tensor more_state) {
  const Shard shard{pointer<float>(update.weights),  pointer<__nv_bfloat16>(update.rounded),
                    pointer<float>(update.gradient), pointer<double>(update.squared_norm),
                    update.weights.count(),          update.clip_norm};
  with_width<4>({update.weights, update.rounded, update.gradient, state, more_state}, {shard.count}, [&]<int N>() {
    // Several packets a thread, to spread the fp64 root, which is slow on consumer cards.
    launch(update_kernel<Rule, N>, flat_grid(ceil_div(shard.count / N, 4)), queue.stream, shard, rule);
  });
}

}  // namespace

void adamw(const Queue& queue, const Update& update, const AdamW& rule) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const auto correction = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(rule.step)); };
  const AdamWRule constants{.first_moment = pointer<float>(rule.first_moment),
                            .second_moment = pointer<float>(rule.second_moment),
                            .beta1 = single(rule.beta1),
                            .beta2 = single(rule.beta2),
                            .rest1 = single(1 - rule.beta1),
                            .rest2 = single(1 - rule.beta2),
                            .kept = single(1 - double{update.rate} * update.weight_decay),
                            .step_size = single(update.rate / correction(rule.beta1)),
                            .root_correction = single(1 / std::sqrt(correction(rule.beta2))),
                            .epsilon = rule.epsilon};
  apply(queue, update, constants, rule.first_moment, rule.second_moment);
}

void sgd(const Queue& queue, const Update& update, Tensor velocity, float momentum) {
  apply(queue, update, SgdRule{pointer<float>(velocity), momentum, update.rate, update.weight_decay}, velocity, {});
}

}  // namespace braid::cuda
