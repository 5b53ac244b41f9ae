#include "kernels/cpu/stream.h"

#include <cstring>

namespace braid::cpu {

Event CpuStream::record() { return std::make_shared<CpuEvent>(CpuEvent{scheduler_.mark(queue_)}); }

// As a host call, it is also made by the thread that ends a transfer, and does not wait for a computation to end.
Event CpuStream::stamp() {
  auto event = std::make_shared<CpuEvent>();
  call_host([event](const Completion& complete) {
    event->time = std::chrono::steady_clock::now();
    complete(nullptr);
  });
  event->mark = scheduler_.mark(queue_);
  return event;
}

void CpuStream::wait(const Event& event) { scheduler_.push(queue_, CpuEvent::of(event).mark); }

void CpuStream::copy(Tensor to, Tensor from) { copy_bytes(to.data, from.data, to.bytes()); }
void CpuStream::upload(Tensor to, const void* from) { copy_bytes(to.data, from, to.bytes()); }
void CpuStream::download(void* to, Tensor from) { copy_bytes(to, from.data, from.bytes()); }

void CpuStream::copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) launch([=] { std::memcpy(to, from, bytes); });
}

}  // namespace braid::cpu
