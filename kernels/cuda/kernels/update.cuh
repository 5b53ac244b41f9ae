#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {

// What the update rules share. In all of them, every product that meets a sum is spelled as fmaf(). Otherwise the
// compiler chooses which to fuse, for each packet width anew, and an element's bits would depend on where its shard
// begins and ends.

struct Shard {
  float* weights;
  __nv_bfloat16* rounded;  ///< May be null.
  const float* gradient;
  const double* squared_norm;
  int64_t count;
  float clip_norm;

  explicit Shard(const Update& update)
      : weights(pointer<float>(update.weights)),
        rounded(pointer<__nv_bfloat16>(update.rounded)),
        gradient(pointer<float>(update.gradient)),
        squared_norm(pointer<double>(update.squared_norm)),
        count(update.weights.count()),
        clip_norm(update.clip_norm) {}

  __device__ bool skipped() const { return !(*squared_norm <= DBL_MAX); }
  __device__ float clip() const {
    return clip_norm > 0 ? fminf(1, static_cast<float>(clip_norm / (sqrt(*squared_norm) + 1e-6))) : 1;
  }

  template <int N>
  __device__ Floats<N> clipped_gradient(int64_t index, float factor) const {
    const Floats<N> values = load<N>(gradient + index);
    return tabulate<N>([&](int i) { return values[i] * factor; });
  }

  template <int N>
  __device__ void assign(int64_t index, const Floats<N>& values) const {
    store(weights + index, values);
    if (rounded) store(rounded + index, values);
  }
};

/// Several packets a thread, to spread the fp64 root, which is slow on consumer cards.
inline Grid update_grid(int64_t packets) { return flat_grid(ceil_div(packets, 4)); }

inline double bias_correction(double beta, int64_t step) { return 1 - std::pow(beta, static_cast<double>(step)); }

template <int N>
struct MomentValues {
  Floats<N> first, second;
};

/// Adam's moments.
struct Moments {
  float* first;
  float* second;
  float beta1, beta2;
  float rest1, rest2;  ///< 1 - beta, which is rounded from fp64
  float root_correction;
  float epsilon;

  explicit Moments(const AdamW& rule)
      : first(pointer<float>(rule.first_moment)),
        second(pointer<float>(rule.second_moment)),
        beta1(static_cast<float>(rule.beta1)),
        beta2(static_cast<float>(rule.beta2)),
        rest1(static_cast<float>(1 - rule.beta1)),
        rest2(static_cast<float>(1 - rule.beta2)),
        root_correction(static_cast<float>(1 / std::sqrt(bias_correction(rule.beta2, rule.step)))),
        epsilon(rule.epsilon) {}

  template <int N>
  __device__ MomentValues<N> read(int64_t index) const {
    return {load<N>(first + index), load<N>(second + index)};
  }

  /// Takes in a gradient, and returns the new moments.
  template <int N>
  __device__ MomentValues<N> advance(const Floats<N>& gradient, int64_t index) const {
    MomentValues<N> values = read<N>(index);
    for_lanes<N>([&](int i) {
      values.first[i] = fmaf(beta1, values.first[i], rest1 * gradient[i]);
      values.second[i] = fmaf(beta2, values.second[i], rest2 * gradient[i] * gradient[i]);
    });
    store(first + index, values.first);
    store(second + index, values.second);
    return values;
  }

  __device__ float denominator(float second_value) const { return fmaf(sqrtf(second_value), root_correction, epsilon); }
};

}  // namespace braid::cuda
