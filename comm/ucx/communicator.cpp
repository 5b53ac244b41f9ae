#include "comm/ucx/communicator.h"

#include "comm/arguments.h"
#include "comm/ucx/collectives.h"

namespace braid::ucx {
namespace {

using Kind = Intent::Kind;

Intent intent_of(Kind kind, Tensor tensor, int root = 0) {
  return {.kind = kind, .dtype = tensor.dtype, .root = root, .count = tensor.count()};
}

class UcxCommunicator final : public Communicator {
 public:
  UcxCommunicator(std::shared_ptr<Progress> progress, CallQueue& queue)
      : progress_(std::move(progress)), queue_(queue) {}

  int rank() const override { return queue_.link().rank(); }
  int size() const override { return queue_.link().size(); }

  void set_purpose(std::string_view purpose) override { purpose_ = purpose; }

  void all_reduce(Stream& stream, Tensor data) override {
    require_contiguous("all_reduce", data);
    in_place(stream, intent_of(Kind::all_reduce, data), [=](Link& link) { return ucx::all_reduce(link, data); });
  }

  void reduce_scatter(Stream& stream, Tensor data) override {
    require_equal_parts(data, size());
    in_place(stream, intent_of(Kind::reduce_scatter, data),
             [=](Link& link) { return ucx::reduce_scatter(link, data); });
  }

  void all_gather(Stream& stream, Tensor whole, Tensor part) override {
    require_parts_of(whole, part, size());
    const Intent intent = intent_of(Kind::all_gather, whole);
    const auto algorithm = [=](Link& link) { return ucx::all_gather(link, whole, part); };
    if (size() > 1 || part.data != whole.data) enqueue(stream, collective(queue_.link(), intent, algorithm));
  }

  void broadcast(Stream& stream, Tensor data, int root) override {
    require_contiguous("broadcast", data);
    require_member(queue_.link().group(), root);
    in_place(stream, intent_of(Kind::broadcast, data, root),
             [=](Link& link) { return ucx::broadcast(link, data, root); });
  }

  void barrier(Stream& stream) override { in_place(stream, {Kind::barrier}, ucx::barrier); }

  void exchange(Stream& stream, std::span<const Transfer> transfers) override {
    require_transfers(queue_.link().group(), transfers);
    if (transfers.empty()) return;
    Call call;
    call.intents.resize(size());
    for (const auto& [kind, peer, tensor] : transfers) {
      call.intents[peer].push_back(intent_of(kind == Transfer::Kind::send ? Kind::send : Kind::receive, tensor));
    }
    call.algorithm = [kept = std::vector(transfers.begin(), transfers.end())](Link& link) {
      return ucx::exchange(link, kept);
    };
    enqueue(stream, std::move(call));
  }

 private:
  // Such a collective changes nothing in a group of one.
  void in_place(Stream& stream, Intent intent, std::function<Routine(Link&)> algorithm) {
    if (size() > 1) enqueue(stream, collective(queue_.link(), intent, std::move(algorithm)));
  }

  // The stream may get here after the transport has gone, so it shares `progress`, which then refuses the call.
  void enqueue(Stream& stream, Call call) {
    call.purpose = purpose_;
    stream.call_host([progress = progress_, queue = &queue_, call = std::move(call)](Completion completion) mutable {
      call.completion = std::move(completion);
      progress->submit(queue, std::move(call));
    });
  }

  std::shared_ptr<Progress> progress_;
  CallQueue& queue_;
  std::string purpose_;
};

}  // namespace

Call collective(const Link& link, Intent intent, std::function<Routine(Link&)> algorithm) {
  Call call{.algorithm = std::move(algorithm)};
  call.intents.resize(link.size());
  for (const int peer : link.peers()) call.intents[peer] = {intent};
  return call;
}

std::unique_ptr<Communicator> make_communicator(std::shared_ptr<Progress> progress, CallQueue& queue) {
  return std::make_unique<UcxCommunicator>(std::move(progress), queue);
}

}  // namespace braid::ucx
