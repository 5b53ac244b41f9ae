#pragma once

#include "kernels/compression.h"
#include "kernels/cuda/kernels/launch.cuh"

namespace braid::cuda {

// The steps of a radix select, each for one full block of threads and its chunk of the values.

/// The arguments of take_largest(). Values are handled as their bits.
struct Selection {
  int32_t* entries;
  int32_t* values;
  float* velocity;  ///< May be null.
  const double* guard;
  int64_t count;
  int64_t chunk_size;  ///< Whole tiles.
  int32_t wanted;
};

/// A block reads a tile at a time, in which each thread has a run of neighbours.
inline constexpr int run_values = 8;
inline constexpr int tile_values = block_threads * run_values;

struct Run {
  int64_t first;
  int count;  ///< Less than run_values, and even negative, at the end of the values.
  Packet<int32_t, run_values> bits;

  /// Beyond the end it is -1, which no cut counts or admits.
  __device__ int32_t magnitude(int i) const { return i < count ? bits[i] & magnitude_mask : -1; }
};

/// All threads call `body(run)` for each tile of this block's chunk, in order. N is 4 if the values are aligned.
template <int N, class Body>
__device__ __forceinline__ void for_runs(const Selection& selection, const Body& body) {
  const int64_t begin = blockIdx.x * selection.chunk_size;
  const int64_t end = std::min(begin + selection.chunk_size, selection.count);
  for (int64_t tile = begin; tile < end; tile += tile_values) {
    Run run;
    run.first = tile + int64_t{threadIdx.x} * run_values;
    run.count = static_cast<int>(end - run.first);
    if (N == 4 && run.count >= run_values) {
      run.bits = *reinterpret_cast<const decltype(run.bits)*>(selection.values + run.first);
    } else {
      for_lanes<run_values>([&](int i) { run.bits[i] = i < run.count ? selection.values[run.first + i] : 0; });
    }
    body(run);
  }
}

/// Fills `histogram`, in shared memory. Returns how many of this thread's magnitudes begin with larger digits.
template <int N>
__device__ __forceinline__ int32_t count_digits(int32_t* histogram, const Selection& selection, Cut cut, int pass) {
  for_block<1>(Cut::bins(pass), [&](int digit) { histogram[digit] = 0; });
  __syncthreads();
  int32_t above = 0;
  for_runs<N>(selection, [&](const Run& run) {
    for_lanes<run_values>([&](int i) {
      const int32_t digit = cut.digit(run.magnitude(i), pass);
      if (digit >= Cut::bins(pass)) {
        ++above;
      } else if (digit >= 0) {
        atomicAdd(histogram + digit, 1);
      }
    });
  });
  __syncthreads();
  return above;
}

/// The cut that follows from a pass's histogram of all values. Each thread has a run of digits, from the largest down.
__device__ __forceinline__ Cut narrow(const int32_t* histogram, Cut cut, int pass) {
  __shared__ Cut next;
  const int share = Cut::bins(pass) / block_threads;
  int digit = Cut::bins(pass) - 1 - static_cast<int>(threadIdx.x) * share;
  int32_t own = 0;
  for (int i = 0; i < share; ++i) own += histogram[digit - i];
  if (int32_t above = block_scan(own).before; above < cut.wanted && cut.wanted <= above + own) {
    for (; above + histogram[digit] < cut.wanted; --digit) above += histogram[digit];
    next = cut.narrowed(pass, digit, above);
  }
  __syncthreads();
  return next;
}

/// Moves what the last cut admits to the entries. `earlier` is the tally of all chunks before this one.
template <int N>
__device__ __forceinline__ void take_admitted(const Selection& selection, Cut cut, Tally earlier) {
  constexpr int half = 16;  // a tile's two counts share a word, and so one scan
  const auto unpack = [](int32_t word) { return Tally{word >> half, word & ((1 << half) - 1)}; };
  for_runs<N>(selection, [&](const Run& run) {
    Tally own{};
    for_lanes<run_values>([&](int i) { own.admit(run.magnitude(i), cut); });
    const Scan scan = block_scan(own.above << half | own.level);
    Tally before = earlier + unpack(scan.before);
    earlier = earlier + unpack(scan.total);
    if (own.above + own.level == 0) return;
    for_lanes<run_values>([&](int i) {
      int32_t* entry = selection.entries + 2 * before.taken(cut);
      if (!before.admit(run.magnitude(i), cut)) return;
      const int64_t index = run.first + i;
      entry[0] = static_cast<int32_t>(index);
      entry[1] = run.bits[i];
      selection.values[index] = 0;
      if (selection.velocity) selection.velocity[index] = 0;
    });
  });
}

}  // namespace braid::cuda
