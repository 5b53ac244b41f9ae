// take_largest() reads the values four times: once for each digit of the k-th largest magnitude, and once to take.
// Its atomics only add integers, so their order changes nothing.

#include "kernels/cuda/kernels/select.cuh"

namespace braid::cuda {
namespace {

constexpr int64_t most_chunks = 2048;
constexpr int64_t least_chunk = int64_t{4} * tile_values;
constexpr int last_pass = Cut::passes - 1;
constexpr int last_bins = Cut::bins(last_pass);

/// What one kernel hands to the next.
struct Search {
  int32_t totals[Cut::passes][Cut::most_bins];  // zero at first
  Cut cuts[Cut::passes + 1];                    // before each pass, and the last
  Tally tallies[most_chunks];
  int32_t histograms[most_chunks][last_bins];  // of the last pass
};

__device__ __forceinline__ void write_nan_entries(const Selection& selection) {
  for_grid<1>(selection.wanted, [&](int64_t place) {
    selection.entries[2 * place] = static_cast<int32_t>(place);
    selection.entries[2 * place + 1] = nan_bits;
  });
}

/// Every block works the cut out for itself, which saves a launch.
__device__ __forceinline__ Cut cut_before(Search* search, const Selection& selection, int pass) {
  const Cut cut =
      pass == 0 ? Cut{0, selection.wanted} : narrow(search->totals[pass - 1], search->cuts[pass - 1], pass - 1);
  if (blockIdx.x == 0 && threadIdx.x == 0) search->cuts[pass] = cut;
  return cut;
}

template <int N>
__global__ void count_digits_kernel(Search* search, const Selection selection, int pass) {
  __shared__ int32_t histogram[Cut::most_bins];
  if (!isfinite(*selection.guard)) return;
  int32_t above = count_digits<N>(histogram, selection, cut_before(search, selection, pass), pass);
  for_block<1>(Cut::bins(pass), [&](int digit) {
    if (histogram[digit] != 0) atomicAdd(&search->totals[pass][digit], histogram[digit]);
    if (pass == last_pass) search->histograms[blockIdx.x][digit] = histogram[digit];
  });
  if (pass != last_pass) return;
  above = block_reduce(above);
  if (threadIdx.x == 0) search->tallies[blockIdx.x].above = above;
}

/// Completes each chunk's tally from its last histogram.
__global__ void tally_kernel(Search* search, const Selection selection) {
  if (!isfinite(*selection.guard)) return;
  const int last_digit = cut_before(search, selection, Cut::passes).floor % last_bins;
  const int32_t* histogram = search->histograms[blockIdx.x];
  int32_t above = 0;
  for_block<1>(last_bins, [&](int digit) { above += digit > last_digit ? histogram[digit] : 0; });
  above = block_reduce(above);
  Tally& tally = search->tallies[blockIdx.x];
  if (threadIdx.x == 0) tally = {tally.above + above, histogram[last_digit]};
}

template <int N>
__global__ void take_kernel(const Search* search, const Selection selection) {
  if (!isfinite(*selection.guard)) return write_nan_entries(selection);
  Tally earlier{};
  for_block<1>(static_cast<int>(blockIdx.x), [&](int chunk) { earlier = earlier + search->tallies[chunk]; });
  take_admitted<N>(selection, search->cuts[Cut::passes], {block_reduce(earlier.above), block_reduce(earlier.level)});
}

/// All of it in one launch, for values that make a single chunk.
template <int N>
__global__ void take_from_few_kernel(const Selection selection) {
  __shared__ int32_t histogram[Cut::most_bins];
  if (!isfinite(*selection.guard)) return write_nan_entries(selection);
  Cut cut{0, selection.wanted};
  for (int pass = 0; pass < Cut::passes; ++pass) {
    count_digits<N>(histogram, selection, cut, pass);
    cut = narrow(histogram, cut, pass);
  }
  take_admitted<N>(selection, cut, {});
}

}  // namespace

void take_largest(const Queue& queue, Tensor entries, Tensor values, Tensor velocity, Tensor guard) {
  if (entries.empty()) return;
  const Selection selection{
      .entries = pointer<int32_t>(entries),
      .values = pointer<int32_t>(values),
      .velocity = pointer<float>(velocity),
      .guard = pointer<double>(guard),
      .count = values.count(),
      .chunk_size = std::max(least_chunk, round_up(ceil_div(values.count(), most_chunks), tile_values)),
      .wanted = static_cast<int32_t>(entries.count() / 2)};
  const Grid grid{ceil_div(selection.count, selection.chunk_size), block_threads};
  with_width<4>({values}, {}, [&]<int N>() {
    if (grid.blocks == 1) return launch(take_from_few_kernel<N>, grid, queue.stream, selection);
    auto* search = queue.workspace.reserve<Search>(1);
    check(cudaMemsetAsync(search->totals, 0, sizeof search->totals, queue.stream), "clear memory");
    for (int pass = 0; pass < Cut::passes; ++pass) {
      launch(count_digits_kernel<N>, grid, queue.stream, search, selection, pass);
    }
    launch(tally_kernel, grid, queue.stream, search, selection);
    launch(take_kernel<N>, grid, queue.stream, search, selection);
  });
}

}  // namespace braid::cuda
