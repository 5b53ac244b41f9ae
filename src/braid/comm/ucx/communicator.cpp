#include "braid/comm/ucx/communicator.h"

#include "braid/comm/ucx/collectives.h"
#include "braid/core/check.h"

namespace braid::ucx {
namespace {

using Kind = Intent::Kind;

Intent intent_of(Kind kind, Tensor tensor, int root = 0) {
  const Intent intent{.kind = kind, .dtype = tensor.dtype, .root = root, .count = tensor.count()};
  if (!tensor.contiguous()) fail<Bug>("{}: the tensor is not contiguous", intent.describe());
  return intent;
}

class UcxCommunicator final : public Communicator {
 public:
  UcxCommunicator(std::shared_ptr<Progress> progress, CallQueue& queue)
      : progress_(std::move(progress)), queue_(queue) {}

  int rank() const override { return queue_.link().rank(); }
  int size() const override { return queue_.link().size(); }

  void all_reduce(Stream& stream, Tensor data) override {
    in_place(stream, intent_of(Kind::all_reduce, data), [=](Link& link) { return ucx::all_reduce(link, data); });
  }

  void reduce_scatter(Stream& stream, Tensor data) override {
    require(data.count() % size() == 0, "reduce_scatter: {} elements do not make {} equal parts", data.count(), size());
    in_place(stream, intent_of(Kind::reduce_scatter, data),
             [=](Link& link) { return ucx::reduce_scatter(link, data); });
  }

  void all_gather(Stream& stream, Tensor whole, Tensor part) override {
    require(part.contiguous() && part.dtype == whole.dtype && part.count() * size() == whole.count(),
            "all_gather: {} contiguous parts of {} {} are needed to make {} {}", size(), part.count(),
            name_of(part.dtype), whole.count(), name_of(whole.dtype));
    const Intent intent = intent_of(Kind::all_gather, whole);
    const auto algorithm = [=](Link& link) { return ucx::all_gather(link, whole, part); };
    if (size() > 1 || part.data != whole.data) enqueue(stream, collective(queue_.link(), intent, algorithm));
  }

  void broadcast(Stream& stream, Tensor data, int root) override {
    require_member(root);
    in_place(stream, intent_of(Kind::broadcast, data, root),
             [=](Link& link) { return ucx::broadcast(link, data, root); });
  }

  void barrier(Stream& stream) override { in_place(stream, {Kind::barrier}, ucx::barrier); }

  void exchange(Stream& stream, std::span<const Transfer> transfers) override {
    if (transfers.empty()) return;
    Call call;
    call.intents.resize(size());
    for (const auto& [kind, peer, tensor] : transfers) {
      require_member(peer);
      call.intents[peer].push_back(intent_of(kind == Transfer::Kind::send ? Kind::send : Kind::receive, tensor));
    }
    call.algorithm = [kept = std::vector(transfers.begin(), transfers.end())](Link& link) {
      return ucx::exchange(link, kept);
    };
    enqueue(stream, std::move(call));
  }

 private:
  void require_member(int member) const {
    require(0 <= member && member < size(), "group '{}' has {} members, and none is number {}",
            queue_.link().group().name, size(), member);
  }

  // Such a collective changes nothing in a group of one.
  void in_place(Stream& stream, Intent intent, std::function<Routine(Link&)> algorithm) {
    if (size() > 1) enqueue(stream, collective(queue_.link(), intent, std::move(algorithm)));
  }

  // The stream may get here after the transport has gone, so it shares `progress`, which then refuses the call.
  void enqueue(Stream& stream, Call call) {
    stream.call_host([progress = progress_, queue = &queue_, call = std::move(call)](Completion completion) mutable {
      call.completion = std::move(completion);
      progress->submit(queue, std::move(call));
    });
  }

  std::shared_ptr<Progress> progress_;
  CallQueue& queue_;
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
