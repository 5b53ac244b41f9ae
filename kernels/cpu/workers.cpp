#include "kernels/cpu/workers.h"

#include <atomic>
#include <exception>
#include <vector>

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

#include "core/progress.h"
#include "kernels/cpu/memory.h"

namespace braid::cpu {
namespace {

// Element operations that repay waking a thread.
constexpr int64_t least_share = 16384;

class FlushedDenormals {
#ifdef __SSE2__
 public:
  FlushedDenormals() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushedDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

void Workers::run(const std::function<void()>& kernel) {
  [[maybe_unused]] const FlushedDenormals flushed;
  kernel();
  note_progress();
}

void Workers::share(int64_t count, int64_t cost, const std::function<void(Range, int)>& body) const {
  const SteadyProgress progress;  // attention over a long sequence can take many minutes
  const int64_t parts = std::min({int64_t{threads_}, count, count * cost / least_share});
  if (parts <= 1) return body({0, count}, 0);
  // The team keeps its size, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
  for (int part = 0; part < parts; ++part) {
    [[maybe_unused]] const FlushedDenormals flushed;
    body(split(count, parts, part), part);
  }
}

void Workers::share_apart(int64_t count, int64_t cost,
                          const std::function<void(const Workers&, int64_t, int)>& body) const {
  const Workers alone(1, poisoned_);
  std::vector<std::exception_ptr> errors(threads_);
  std::atomic<int64_t> next = 0;
  share(count, cost, [&](Range /*items*/, int worker) {
    try {
      for (int64_t item = next++; item < count; item = next++) body(alone, item, worker);
    } catch (...) {
      errors[worker] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

std::byte* Workers::reserve(int64_t bytes) {
  if (!scratch_ || bytes > capacity_) {
    scratch_ = map_memory(bytes);
    capacity_ = bytes;
  }
  if (poisoned_) poison(scratch_.get(), bytes);
  return scratch_.get();
}

}  // namespace braid::cpu
