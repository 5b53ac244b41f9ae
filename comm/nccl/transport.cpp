#include "comm/nccl/transport.h"

#include <cstdlib>
#include <optional>
#include <set>

#include <braid/comm/gpu/variables.h>
#include "comm/nccl/communicator.h"
#include "comm/nccl/version.h"
#include "comm/store/network.h"

namespace braid::nccl {
namespace {

#ifdef __aarch64__
constexpr bool on_aarch64 = true;
#else
constexpr bool on_aarch64 = false;
#endif

int loaded_version() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

/// Sets variables for as long as it lives. NCCL reads each when it first needs it, and changing one under NCCL's
/// threads would be a race.
class ScopedVariables {
 public:
  explicit ScopedVariables(const gpu::Variables& variables) {
    for (const auto& [name, value] : variables) {
      const char* const earlier = std::getenv(name.c_str());
      earlier_[name] = earlier != nullptr ? std::optional<std::string>(earlier) : std::nullopt;
      setenv(name.c_str(), value.c_str(), /*replace=*/1);
    }
  }
  ScopedVariables(const ScopedVariables&) = delete;
  ScopedVariables& operator=(const ScopedVariables&) = delete;
  ~ScopedVariables() {
    for (const auto& [name, value] : earlier_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

 private:
  std::map<std::string, std::optional<std::string>> earlier_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(cuda::Gpu& gpu, const World& world, const gpu::Variables& variables)
      : variables_(variables), gpu_(gpu), stream_(gpu.add_stream("nccl")), session_(gpu, world) {}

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

  std::string description() const override { return "NCCL " + version_text(loaded_version()); }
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

  ScopedVariables variables_;
  cuda::Gpu& gpu_;
  Stream& stream_;
  std::vector<Memory> memory_;  // outlives the session, since freeing waits for the GPU
  Session session_;
  int64_t bytes_sent_ = 0;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace

std::unique_ptr<Transport> make_transport(cuda::Gpu& gpu, const World& world, SumOrder order) {
  require_version(loaded_version(), {.aarch64 = on_aarch64, .several_machines = world.local_size() < world.size()});
  gpu::Variables variables = gpu::nccl_variables(job_interface(world));
  if (order == SumOrder::fixed) variables.merge(gpu::fixed_order_variables());
  return std::make_unique<NcclTransport>(gpu, world, variables);
}

}  // namespace braid::nccl
