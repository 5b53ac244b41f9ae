#include "kernels/cpu/device.h"

#include <deque>

#include "core/check.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/operators.h"
#include "kernels/traits.h"

namespace braid::cpu {
namespace {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const DeviceOptions& options)
      : late_(options.late_seed.has_value()),
        scheduler_(options.late_seed),
        workers_(options.threads, late_),
        operators_(make_operators(compute_, workers_, options.deterministic)) {}

  std::string description() const override {
    return fmt::format("cpu ({}, {} thread{}{})", instruction_set(), workers_.threads(),
                       workers_.threads() == 1 ? "" : "s", late_ ? ", running late" : "");
  }
  DeviceTraits traits() const override { return cpu_traits; }

  Memory allocate(int64_t bytes) override {
    if (!late_) return map_memory(bytes);
    // Its owner knows nothing of the fills that discard() has queued, so the block is unmapped behind them.
    const std::shared_ptr<std::byte> block = allocate_pinned(bytes);
    return {block.get(), [this, block = block](std::byte*) mutable { compute_.launch([last = std::move(block)] {}); }};
  }

  Memory allocate_pinned(int64_t bytes) override {
    Memory memory = map_memory(bytes);
    if (late_) poison(memory.get(), bytes);
    return memory;
  }

  void discard(std::byte* data, int64_t bytes) noexcept override {
    if (late_) compute_.launch([=] { poison(data, bytes); });
  }

  double seconds_between(const Event& earlier, const Event& later) override {
    return std::chrono::duration<double>(CpuEvent::of(later).time - CpuEvent::of(earlier).time).count();
  }

  Stream& compute() override { return compute_; }
  Stream& add_stream(std::string /*name*/) override { return streams_.emplace_back(scheduler_); }
  Operators& operators() override { return *operators_; }

 private:
  bool late_;
  Scheduler scheduler_;
  CpuStream compute_{scheduler_};
  std::deque<CpuStream> streams_;
  Workers workers_;
  std::unique_ptr<Operators> operators_;
};

}  // namespace

std::unique_ptr<Device> make_device(const DeviceOptions& options) {
  require<ConfigError>(options.threads >= 1, "the CPU device needs at least 1 thread, not {}", options.threads);
  return std::make_unique<CpuDevice>(options);
}

}  // namespace braid::cpu
