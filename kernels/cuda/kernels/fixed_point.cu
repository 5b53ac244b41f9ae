#include "kernels/cuda/kernels/launch.cuh"
#include "kernels/fixed_point.h"

namespace braid::cuda {
namespace {

/// Unsigned, so that sums wrap.
template <int N>
using Integers = Packet<uint64_t, N>;

template <int N>
__device__ __forceinline__ Integers<N> load_integers(const uint64_t* address) {
  return *reinterpret_cast<const Integers<N>*>(address);
}

template <int N>
__device__ __forceinline__ void store_or_add_integers(uint64_t* address, Integers<N> values, bool add) {
  if (add) {
    const Integers<N> previous = load_integers<N>(address);
    for_lanes<N>([&](int i) { values[i] += previous[i]; });
  }
  *reinterpret_cast<Integers<N>*>(address) = values;
}

/// All threads that meet a fault store the same value, so their order does not matter.
template <int N>
__global__ void to_fixed_kernel(uint64_t* to, const float* from, int64_t count, bool add, float limit,
                                int64_t* faults) {
  bool faulty = false;
  for_grid<N>(count, [&](int64_t index) {
    const Floats<N> values = load<N>(from + index);
    Integers<N> rounded;
    for_lanes<N>([&](int i) {
      const bool sound = fabsf(values[i]) <= limit;
      rounded[i] = sound ? llrintf(values[i] * static_cast<float>(fixed_scale)) : 0;
      faulty |= !sound;
    });
    store_or_add_integers(to + index, rounded, add);
  });
  if (faulty) *faults = 1;
}

template <int N>
__global__ void add_fixed_kernel(uint64_t* to, const uint64_t* from, int64_t count, bool add) {
  for_grid<N>(count, [&](int64_t index) { store_or_add_integers(to + index, load_integers<N>(from + index), add); });
}

template <int N>
__global__ void from_fixed_kernel(float* to, const uint64_t* from, int64_t count) {
  for_grid<N>(count, [&](int64_t index) {
    const Integers<N> values = load_integers<N>(from + index);
    store(to + index, tabulate<N>([&](int i) { return fixed_to_float(static_cast<int64_t>(values[i])); }));
  });
}

__device__ __forceinline__ ExactSum block_total(ExactSum sum) {
  for_lanes<exact_sum_words>([&](int word) { sum.words[word] = block_reduce(sum.words[word]); });
  return sum;
}

/// partials: [blocks]
template <int N>
__global__ void partial_squares_kernel(ExactSum* partials, const uint64_t* values, int64_t count) {
  SquareSum squares;
  for_grid<N>(count, [&](int64_t index) {
    const Integers<N> packet = load_integers<N>(values + index);
    for_lanes<N>([&](int i) { squares.add(static_cast<int64_t>(packet[i])); });
  });
  const ExactSum sum = block_total(squares.digits());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void add_exact_partials_kernel(ExactSum* total, const ExactSum* partials, int count) {
  ExactSum sum;
  for_block<1>(count, [&](int i) { sum += partials[i]; });
  sum = block_total(sum);
  if (threadIdx.x == 0) *total = (sum += *total).carried();
}

__global__ void round_squares_kernel(double* squared_norm, const ExactSum* total, const int64_t* faults) {
  *squared_norm = unscaled_squares(*total, *faults);
}

}  // namespace

void to_fixed(const Queue& queue, Tensor to, Tensor from, Write write, float limit, Tensor faults) {
  with_width<4>({to, from}, {to.count()}, [&]<int N>() {
    launch(to_fixed_kernel<N>, flat_grid(to.count() / N), queue.stream, pointer<uint64_t>(to), pointer<float>(from),
           to.count(), write == Write::add, limit, pointer<int64_t>(faults));
  });
}

void add_fixed(const Queue& queue, Tensor to, Tensor from, Write write) {
  with_width<2>({to, from}, {to.count()}, [&]<int N>() {
    launch(add_fixed_kernel<N>, flat_grid(to.count() / N), queue.stream, pointer<uint64_t>(to), pointer<uint64_t>(from),
           to.count(), write == Write::add);
  });
}

void from_fixed(const Queue& queue, Tensor to, Tensor from) {
  with_width<4>({to, from}, {to.count()}, [&]<int N>() {
    launch(from_fixed_kernel<N>, flat_grid(to.count() / N), queue.stream, pointer<float>(to), pointer<uint64_t>(from),
           to.count());
  });
}

void add_fixed_squares(const Queue& queue, Tensor total, Tensor values) {
  constexpr int64_t most_partials = 2048;
  auto* partials = queue.workspace.reserve<ExactSum>(most_partials);
  with_width<2>({values}, {values.count()}, [&]<int N>() {
    Grid grid = flat_grid(ceil_div(values.count() / N, 16));  // many packets a thread repay the six reductions
    grid.blocks = std::min(grid.blocks, most_partials);
    launch(partial_squares_kernel<N>, grid, queue.stream, partials, pointer<uint64_t>(values), values.count());
    launch(add_exact_partials_kernel, row_grid(1, grid.blocks), queue.stream, pointer<ExactSum>(total), partials,
           grid.blocks);
  });
}

void round_squares(const Queue& queue, Tensor squared_norm, Tensor total, Tensor faults) {
  launch(round_squares_kernel, Grid{1, 1}, queue.stream, pointer<double>(squared_norm), pointer<ExactSum>(total),
         pointer<int64_t>(faults));
}

}  // namespace braid::cuda
