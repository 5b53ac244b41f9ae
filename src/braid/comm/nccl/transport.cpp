#include "braid/comm/nccl/transport.h"

#include <cstdlib>
#include <set>

#include "braid/comm/nccl/communicator.h"
#include "braid/comm/store/network.h"
#include "braid/core/check.h"

namespace braid::nccl {
namespace {

/// NCCL takes these settings only from the environment, and reads each once, when it first needs it. Those that the
/// user has not set are there for as long as this object, since changing them under NCCL's threads would be a race.
class Variables {
 public:
  explicit Variables(const World& world) {
    // Kernels of different communicators start in the order of the calls, which all ranks share, and still overlap.
    offer("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
    // Otherwise each algorithm connects when some size first selects it, and holds up the host in the middle of a step.
    offer("NCCL_RUNTIME_CONNECT", "0");
    // Without the sign, NCCL takes the name for a prefix.
    if (const std::string interface = job_interface(world); !interface.empty()) {
      offer("NCCL_SOCKET_IFNAME", "=" + interface);
    }
  }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;
  ~Variables() {
    for (const char* name : added_) unsetenv(name);
  }

 private:
  void offer(const char* name, const std::string& value) {
    if (std::getenv(name) != nullptr) return;
    setenv(name, value.c_str(), /*replace=*/0);
    added_.push_back(name);
  }

  std::vector<const char*> added_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(cuda::Gpu& gpu, const World& world)
      : variables_(world), gpu_(gpu), stream_(gpu.add_stream("nccl")), session_(gpu, world) {}

  ~NcclTransport() override {
    // An exception may be this rank's alone, and then the others will not come. The session aborts what is left open.
    if (std::uncaught_exceptions() == exceptions_at_start_) session_.close();
  }

  std::unique_ptr<Communicator> connect(const Group& group) override {
    Connection& connection = session_.open(group);
    // One word each for barriers, for sending and for receiving from either neighbour.
    const Tensor words = Tensor::vector(memory_.emplace_back(gpu_.allocate(4 * sizeof(int32_t))).get(), DType::i32, 4);
    cuda::check(cudaMemsetAsync(words.data, 0, words.bytes(), cuda::handle_of(stream_)), "clear memory");
    std::unique_ptr<Communicator> communicator =
        make_communicator(session_, connection, words.slice({0, 1}), bytes_sent_);

    const int64_t payload = bytes_sent_;
    communicator->barrier(stream_);
    if (!group.collectives_only) greet_neighbours(*communicator, words.slice({1, 4}));
    bytes_sent_ = payload;
    stream_.synchronize();
    return communicator;
  }

  std::string description() const override {
    int version = 0;
    ncclGetVersion(&version);
    return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

 private:
  // The first transfer between two members holds up each host until the other has made its call, which could deadlock
  // a pipeline. Connecting all pairs would cost too much memory, so this connects a ring, in both directions.
  void greet_neighbours(Communicator& communicator, Tensor words) {
    const int rank = communicator.rank();
    const int size = communicator.size();
    if (size == 1) return;
    std::vector<Transfer> transfers;
    int64_t word = 1;
    for (const int peer : std::set{(rank + 1) % size, (rank + size - 1) % size}) {
      transfers.push_back({Transfer::Kind::send, peer, words.slice({0, 1})});
      transfers.push_back({Transfer::Kind::receive, peer, words.slice({word, word + 1})});
      ++word;
    }
    communicator.exchange(stream_, transfers);
  }

  Variables variables_;
  cuda::Gpu& gpu_;
  Stream& stream_;
  std::vector<Memory> memory_;  // outlives the session, since freeing waits for the GPU
  Session session_;
  int64_t bytes_sent_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace

std::unique_ptr<Transport> make_transport(cuda::Gpu& gpu, const World& world) {
  return std::make_unique<NcclTransport>(gpu, world);
}

}  // namespace braid::nccl
