#pragma once

#include <chrono>

#include <braid/core/device.h>
#include "kernels/cpu/scheduler.h"

namespace braid::cpu {

/// What an Event holds.
struct CpuEvent {
  Scheduler::Mark mark;
  std::chrono::steady_clock::time_point time;  ///< Of a stamp, once the stream has got there.

  static const CpuEvent& of(const Event& event) { return *static_cast<const CpuEvent*>(event.get()); }
};

class CpuStream final : public Stream {
 public:
  explicit CpuStream(Scheduler& scheduler) : scheduler_(scheduler), queue_(scheduler.add_queue()) {}

  /// Queues a computation. It may run much later, so it captures by value.
  void launch(Scheduler::Work work) { scheduler_.push(queue_, std::move(work)); }

  Event record() override;
  Event stamp() override;
  void wait(const Event& event) override;
  void copy(Tensor to, Tensor from) override;
  void upload(Tensor to, const void* from) override;
  void download(void* to, Tensor from) override;
  void call_host(HostCall call) override { scheduler_.push(queue_, std::move(call)); }
  void synchronize() override { scheduler_.synchronize(queue_); }

 private:
  void copy_bytes(void* to, const void* from, int64_t bytes);

  Scheduler& scheduler_;
  size_t queue_;
};

}  // namespace braid::cpu
