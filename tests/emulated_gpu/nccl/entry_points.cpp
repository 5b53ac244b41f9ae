#include <algorithm>
#include <utility>

#include "tests/emulated_gpu/nccl/deadlock.h"

using namespace braid::emulated;

namespace {

auto& communicators = *new std::vector<std::shared_ptr<Communicator>>;

/// A thread's calls since its outermost ncclGroupStart().
struct Group {
  int depth = 0;
  ncclResult_t status = ncclSuccess;
  ncclComm_t handle = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Call> calls;
};
thread_local Group group;
thread_local std::string latest_reason;

template <class Body>
ncclResult_t nccl_call(const Body& body) {
  try {
    const Driver::Call driver;
    return body(*driver);
  } catch (const Refusal<ncclResult_t>& refusal) {
    latest_reason = refusal.reason;
    return refusal.status;
  } catch (const Refusal<cudaError_t>& refusal) {
    latest_reason = refusal.reason;
    return ncclUnhandledCudaError;
  }
}

std::shared_ptr<Communicator> find(ncclComm_t handle) {
  const auto entry = std::ranges::find(communicators, static_cast<void*>(handle),
                                       [](const auto& communicator) -> void* { return communicator.get(); });
  demand(entry != communicators.end(), ncclInvalidArgument, "the communicator does not exist");
  return *entry;
}

/// Ends a call that has begun a step.
ncclResult_t conclude(Driver& driver, Communicator& communicator) {
  if (!communicator.blocking()) return ncclInProgress;
  driver.block_until([&] { return communicator.poll(driver); });
  return ncclSuccess;
}

ncclResult_t submit(const Call& call, ncclComm_t handle, cudaStream_t stream) {
  ncclGroupStart();
  const ncclResult_t status = nccl_call([&](Driver& driver) {
    find(handle)->check(driver, call, stream);
    demand(group.calls.empty() || (group.handle == handle && group.stream == stream), ncclInvalidUsage,
           "a group on several communicators or streams is not emulated");
    group.handle = handle;
    group.stream = stream;
    group.calls.push_back(call);
    return ncclSuccess;
  });
  if (status != ncclSuccess) group.status = status;
  const ncclResult_t end = ncclGroupEnd();
  return status != ncclSuccess ? status : end;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = whole_setting("BRAID_EMULATED_NCCL", NCCL_VERSION_CODE);
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  constexpr const char* texts[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                   "internal error", "invalid argument",     "invalid usage",
                                   "remote error",   "operation in progress"};
  return static_cast<size_t>(status) < std::size(texts) ? texts[status] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return latest_reason.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call([&](Driver&) {
    *id = create_segment();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return nccl_call([&](Driver& driver) {
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    const ncclConfig_t& given = config ? *config : initial;
    demand(given.size == initial.size && given.magic == initial.magic, ncclInvalidArgument,
           "the configuration does not come from NCCL_CONFIG_INITIALIZER");
    const auto communicator = std::make_shared<Communicator>(id, rank, size, given);
    communicator->take_buffers(driver);
    communicators.push_back(communicator);
    driver.observer = [](bool stalled) { watch_for_deadlock(communicators, stalled); };
    *handle = reinterpret_cast<ncclComm_t>(communicator.get());
    return conclude(driver, *communicator);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  bool exists = false;
  const ncclResult_t result = nccl_call([&](Driver& driver) {
    const std::shared_ptr<Communicator> communicator = find(handle);
    exists = true;
    return communicator->poll(driver) ? ncclSuccess : ncclInProgress;
  });
  if (!exists) return result;
  *state = result;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return nccl_call([&](Driver& driver) {
    const std::shared_ptr<Communicator> communicator = find(handle);
    communicator->begin_finalize();
    return conclude(driver, *communicator);
  });
}

// These two free device memory, and so wait for all streams.

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call([&](Driver& driver) {
    const std::shared_ptr<Communicator> communicator = find(handle);
    driver.wait_until_idle();
    communicator->leave();
    communicator->free_buffers(driver);
    std::erase(communicators, communicator);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call([&](Driver& driver) {
    const std::shared_ptr<Communicator> communicator = find(handle);
    communicator->abort();
    communicator->free_buffers(driver);
    std::erase(communicators, communicator);
    driver.wait_until_idle();
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth > 1) {
    --group.depth;
    return ncclSuccess;
  }
  Group ended = std::exchange(group, {});
  return nccl_call([&](Driver& driver) {
    demand(ended.depth == 1, ncclInvalidUsage, "no group has been started");
    if (ended.status != ncclSuccess || ended.calls.empty()) return ended.status;
    driver.check_context();
    const std::shared_ptr<Communicator> communicator = find(ended.handle);
    communicator->begin_launch(driver, std::move(ended.calls), driver.queue_of(ended.stream));
    return conclude(driver, *communicator);
  });
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit({{Kind::all_reduce, count, type, reduction}, input, output}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return submit({{Kind::reduce_scatter, count, type, reduction}, input, output}, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return submit({{Kind::all_gather, count, type}, input, output}, handle, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit({{Kind::broadcast, count, type, ncclSum, root}, input, output}, handle, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return submit({{Kind::transfer, count, type}, input, nullptr, peer}, handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return submit({{Kind::transfer, count, type}, nullptr, output, peer, /*receives=*/true}, handle, stream);
}
