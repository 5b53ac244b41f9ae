// Braid's side of all_reduce.py: `all_reduce BYTES CALLS ...` prints the median seconds of a call for each such pair.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include <braid/braid.h>

namespace {

/// From the call until the host has its result.
double median_seconds(braid::Grid& grid, int64_t bytes, int calls) {
  const braid::Memory memory = grid.device().allocate(bytes);
  const auto data = braid::Tensor::vector(memory.get(), braid::DType::f32, bytes / 4);
  grid.device().operators().zero(data);
  braid::Channel& everyone = grid.everyone();
  std::vector<double> seconds(calls);
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    everyone.await(everyone.all_reduce(data));
    grid.synchronize();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[calls / 2];
}

}  // namespace

int main(int count, char** words) {
  const auto measure = [&](braid::World& world) {
    braid::Grid grid(world, {.threads = 1});
    for (int index = 1; index + 1 < count; index += 2) {
      const double seconds = median_seconds(grid, std::stoll(words[index]), std::stoi(words[index + 1]));
      if (world.rank() == 0) std::cout << seconds << '\n';
    }
    return 0;
  };
  return braid::run_as_rank(measure, [](std::string_view error) { std::cerr << error << '\n'; });
}
