#include "tests/emulated_gpu/nccl/segment.h"

#include <cstring>
#include <random>

#include <sys/shm.h>

#include "tests/emulated_gpu/nccl/elements.h"
#include "tests/emulated_gpu/runtime/refusal.h"

namespace braid::emulated {
namespace {

struct Address {
  int segment;
  uint64_t token;
};

Segment* attach(int segment) {
  void* data = shmat(segment, nullptr, 0);
  demand(reinterpret_cast<intptr_t>(data) != -1, ncclSystemError, "cannot reach the process that made the id: {}",
         std::strerror(errno));
  return static_cast<Segment*>(data);
}

}  // namespace

std::string Signature::describe() const {
  constexpr const char* kinds[] = {"an all-reduce", "a reduce-scatter", "an all-gather", "a broadcast", "a transfer"};
  std::string text = fmt::format("{} of {} {}", kinds[static_cast<int>(kind)], count, element_name(type));
  if (kind == Kind::broadcast) text += fmt::format(" from rank {}", root);
  if (reduction != ncclSum) text += reduction == ncclMax ? " to the maximum" : " to the minimum";
  return text;
}

void Segment::fail(const std::string& reason) {
  if (failing.exchange(true)) return;
  reason.copy(failure, sizeof failure - 1);
  failed = true;
}

ncclUniqueId create_segment() {
  const Address address{shmget(IPC_PRIVATE, sizeof(Segment), IPC_CREAT | SHM_NORESERVE | 0600),
                        uint64_t{std::random_device()()} + 1};
  demand(address.segment >= 0, ncclSystemError, "cannot make shared memory: {}", std::strerror(errno));
  attach(address.segment)->token = address.token;
  shmctl(address.segment, IPC_RMID, nullptr);  // Linux lets others attach for as long as anybody is attached
  ncclUniqueId id{};
  std::memcpy(id.internal, &address, sizeof address);
  return id;
}

std::shared_ptr<Segment> attach_segment(const ncclUniqueId& id) {
  Address address{};
  std::memcpy(&address, id.internal, sizeof address);
  demand(address.token != 0, ncclInvalidArgument, "the id does not come from ncclGetUniqueId");
  const std::shared_ptr<Segment> segment(attach(address.segment), shmdt);
  demand(segment->token == address.token, ncclSystemError, "the process that made the id has ended");
  return segment;
}

}  // namespace braid::emulated
