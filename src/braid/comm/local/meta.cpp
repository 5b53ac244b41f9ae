#include <algorithm>

#include "braid/comm/local/transport.h"
#include "braid/kernels/meta/stream.h"

namespace braid {
namespace {

class MetaCommunicator final : public Communicator {
 public:
  MetaCommunicator(int rank, int size, int64_t& bytes_sent) : rank_(rank), size_(size), bytes_sent_(bytes_sent) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Stream& stream, Tensor data) override { note(stream, "all_reduce", data, 2 * others(data)); }
  void reduce_scatter(Stream& stream, Tensor data) override { note(stream, "reduce_scatter", data, others(data)); }
  void all_gather(Stream& stream, Tensor whole, Tensor /*part*/) override {
    note(stream, "all_gather", whole, others(whole));
  }
  void broadcast(Stream& stream, Tensor data, int /*root*/) override { note(stream, "broadcast", data, others(data)); }
  void barrier(Stream& stream) override { note(stream, "barrier", {}, 0); }
  void exchange(Stream& stream, std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers) {
      const bool sends = transfer.kind == Transfer::Kind::send;
      note(stream, sends ? "send" : "receive", transfer.tensor, sends ? transfer.tensor.bytes() : 0);
    }
  }

 private:
  /// What a rank sends in one trip around a ring.
  int64_t others(Tensor data) const { return data.bytes() / size_ * (size_ - 1); }

  void note(Stream& stream, std::string_view name, Tensor data, int64_t sent) {
    dynamic_cast<meta::MetaStream&>(stream).note(
        {.kind = meta::Record::Kind::transfer, .name = name, .bytes = data.bytes()});
    bytes_sent_ += sent;
  }

  int rank_;
  int size_;
  int64_t& bytes_sent_;
};

class MetaTransport final : public Transport {
 public:
  explicit MetaTransport(int rank) : rank_(rank) {}

  std::unique_ptr<Communicator> connect(const Group& group) override {
    const auto index = std::ranges::find(group.members, rank_) - group.members.begin();
    return std::make_unique<MetaCommunicator>(static_cast<int>(index), static_cast<int>(group.members.size()),
                                              bytes_sent_);
  }
  std::string description() const override { return "meta"; }
  int64_t bytes_sent() const override { return bytes_sent_; }

 private:
  int rank_;
  int64_t bytes_sent_ = 0;
};

}  // namespace

std::unique_ptr<Transport> make_meta_transport(int rank) { return std::make_unique<MetaTransport>(rank); }

}  // namespace braid
