#include "braid/kernels/cpu/stream.h"

#include <cstring>

namespace braid::cpu {

Event CpuStream::record() { return std::make_shared<Scheduler::Mark>(scheduler_.mark(queue_)); }

void CpuStream::wait(const Event& event) { scheduler_.push(queue_, *static_cast<const Scheduler::Mark*>(event.get())); }

void CpuStream::copy(Tensor to, Tensor from) { copy_bytes(to.data, from.data, to.bytes()); }
void CpuStream::upload(Tensor to, const void* from) { copy_bytes(to.data, from, to.bytes()); }
void CpuStream::download(void* to, Tensor from) { copy_bytes(to, from.data, from.bytes()); }

void CpuStream::copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) launch([=] { std::memcpy(to, from, bytes); });
}

}  // namespace braid::cpu
