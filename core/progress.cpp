#include "core/progress.h"

#include <atomic>

namespace braid {
namespace {

std::atomic<int64_t> signs_of_progress = 0;
std::atomic<int> steady_computations = 0;

}  // namespace

void note_progress() { signs_of_progress.fetch_add(1, std::memory_order_relaxed); }

SteadyProgress::SteadyProgress() { steady_computations.fetch_add(1, std::memory_order_relaxed); }
SteadyProgress::~SteadyProgress() { steady_computations.fetch_sub(1, std::memory_order_relaxed); }

int64_t progress_count() {
  if (steady_computations > 0) note_progress();
  return signs_of_progress;
}

}  // namespace braid
