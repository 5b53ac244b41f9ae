#include "kernels/cuda/kernels/update.cuh"

namespace braid::cuda {
namespace {

/// Both kernels compute r to the same bits, so it is never stored.
struct LambRule {
  Moments moments;
  float correction;  // of the first moment
  float weight_decay;

  __device__ float direction(float first, float second, float weight) const {
    return fmaf(weight_decay, weight, correction * first / moments.denominator(second));
  }
};

LambRule lamb_rule(const Update& update, const AdamW& rule) {
  return {Moments(rule), static_cast<float>(1 / bias_correction(rule.beta1, rule.step)), update.weight_decay};
}

/// partials: [2, blocks], the squares of the weights and of r. It may be null.
template <int N>
__global__ void lamb_moments_kernel(double* partials, const Shard shard, const LambRule rule) {
  const float clip = shard.clip();
  double of_weights = 0;
  double of_directions = 0;
  for_grid<N>(shard.skipped() ? 0 : shard.count, [&](int64_t index) {
    const MomentValues<N> now = rule.moments.advance(shard.clipped_gradient<N>(index, clip), index);
    if (!partials) return;
    const Floats<N> weights = load<N>(shard.weights + index);
    for_lanes<N>([&](int i) {
      const double direction = rule.direction(now.first[i], now.second[i], weights[i]);
      of_weights += double{weights[i]} * weights[i];
      of_directions += direction * direction;
    });
  });
  if (!partials) return;
  of_weights = block_reduce(of_weights);
  of_directions = block_reduce(of_directions);
  if (threadIdx.x != 0) return;
  partials[blockIdx.x] = of_weights;
  partials[gridDim.x + blockIdx.x] = of_directions;
}

template <int N>
__global__ void lamb_kernel(const Shard shard, const LambRule rule, float rate, const double* squares) {
  if (shard.skipped()) return;
  const double trust = squares[0] == 0 || squares[1] == 0 ? 1 : sqrt(squares[0] / squares[1]);
  const auto step_size = static_cast<float>(rate * trust);
  for_grid<N>(shard.count, [&](int64_t index) {
    const MomentValues<N> now = rule.moments.read<N>(index);
    const Floats<N> weights = load<N>(shard.weights + index);
    shard.assign(index, tabulate<N>([&](int i) {
                   return fmaf(-step_size, rule.direction(now.first[i], now.second[i], weights[i]), weights[i]);
                 }));
  });
}

}  // namespace

void lamb_moments(const Queue& queue, Tensor squares, const Update& update, const AdamW& rule) {
  constexpr int64_t most_partials = 2048;
  const Shard shard(update);
  double* partials = squares.empty() ? nullptr : queue.workspace.reserve<double>(2 * most_partials);
  with_width<4>({update.weights, update.gradient, rule.first_moment, rule.second_moment}, {shard.count}, [&]<int N>() {
    Grid grid = update_grid(shard.count / N);
    grid.blocks = std::min(grid.blocks, most_partials);
    launch(lamb_moments_kernel<N>, grid, queue.stream, partials, shard, lamb_rule(update, rule));
    add_partials(queue.stream, squares, partials, grid.blocks);
  });
}

void lamb(const Queue& queue, const Update& update, const AdamW& rule, Tensor squares) {
  const Shard shard(update);
  with_width<4>({update.weights, update.rounded, rule.first_moment, rule.second_moment}, {shard.count}, [&]<int N>() {
    launch(lamb_kernel<N>, update_grid(shard.count / N), queue.stream, shard, lamb_rule(update, rule), update.rate,
           pointer<double>(squares));
  });
}

}  // namespace braid::cuda
