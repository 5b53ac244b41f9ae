#include "comm/local/transport.h"
#include "core/check.h"

namespace braid {
namespace {

class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }

  void all_reduce(Stream& /*stream*/, Tensor /*data*/) override {}
  void reduce_scatter(Stream& /*stream*/, Tensor /*data*/) override {}
  void all_gather(Stream& stream, Tensor whole, Tensor part) override {
    if (whole.data != part.data) stream.copy(whole, part);
  }
  void broadcast(Stream& /*stream*/, Tensor /*data*/, int /*root*/) override {}
  void barrier(Stream& /*stream*/) override {}
  void exchange(Stream& /*stream*/, std::span<const Transfer> transfers) override {
    require(transfers.empty(), "a group of one rank has no peer to exchange with");
  }
};

class SoloTransport final : public Transport {
 public:
  std::unique_ptr<Communicator> connect(const Group& group) override {
    require(group.members.size() == 1, "group {} needs a transport between processes", group.name);
    return std::make_unique<SoloCommunicator>();
  }
  std::string description() const override { return "none"; }
  int64_t bytes_sent() const override { return 0; }
};

}  // namespace

std::unique_ptr<Transport> make_solo_transport() { return std::make_unique<SoloTransport>(); }

}  // namespace braid
