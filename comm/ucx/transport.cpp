#include "comm/ucx/transport.h"

#include <algorithm>
#include <future>
#include <list>
#include <random>

#include "comm/arguments.h"
#include "comm/store/store.h"
#include "comm/ucx/collectives.h"
#include "comm/ucx/progress.h"
#include "core/check.h"

namespace braid::ucx {
namespace {

using Kind = Signature::Kind;

Signature signature_of(Kind kind, Tensor tensor, int root = 0) {
  return {.kind = kind, .dtype = tensor.dtype, .root = root, .count = tensor.count()};
}

/// A call in which all members of `link` have the same signature.
Call collective(const Link& link, Signature signature, std::function<Routine(Link&)> algorithm) {
  Call call{.algorithm = std::move(algorithm)};
  call.signatures.resize(link.size());
  for (const int peer : link.peers()) call.signatures[peer] = {signature};
  return call;
}

/// Checks its arguments, and hands its calls to the progress thread when their streams reach them.
class UcxCommunicator final : public Communicator {
 public:
  UcxCommunicator(std::shared_ptr<Progress> progress, CallQueue& queue)
      : progress_(std::move(progress)), queue_(queue) {}

  int rank() const override { return queue_.link().rank(); }
  int size() const override { return queue_.link().size(); }

  void set_purpose(std::string_view purpose) override { purpose_ = purpose; }

  void all_reduce(Stream& stream, Tensor data) override {
    require_contiguous("all_reduce", data);
    in_place(stream, signature_of(Kind::all_reduce, data), [=](Link& link) { return ucx::all_reduce(link, data); });
  }

  void reduce_scatter(Stream& stream, Tensor data) override {
    require_equal_parts(data, size());
    in_place(stream, signature_of(Kind::reduce_scatter, data),
             [=](Link& link) { return ucx::reduce_scatter(link, data); });
  }

  void all_gather(Stream& stream, Tensor whole, Tensor part) override {
    require_parts_of(whole, part, size());
    const Signature signature = signature_of(Kind::all_gather, whole);
    const auto algorithm = [=](Link& link) { return ucx::all_gather(link, whole, part); };
    if (size() > 1 || part.data != whole.data) enqueue(stream, collective(queue_.link(), signature, algorithm));
  }

  void broadcast(Stream& stream, Tensor data, int root) override {
    require_contiguous("broadcast", data);
    require_member(queue_.link().group(), root);
    in_place(stream, signature_of(Kind::broadcast, data, root),
             [=](Link& link) { return ucx::broadcast(link, data, root); });
  }

  void barrier(Stream& stream) override { in_place(stream, {Kind::barrier}, ucx::barrier); }

  void exchange(Stream& stream, std::span<const Transfer> transfers) override {
    require_transfers(queue_.link().group(), transfers);
    if (transfers.empty()) return;
    Call call;
    call.signatures.resize(size());
    for (const auto& [kind, peer, tensor] : transfers) {
      call.signatures[peer].push_back(signature_of(kind == Transfer::Kind::send ? Kind::send : Kind::receive, tensor));
    }
    call.algorithm = [kept = std::vector(transfers.begin(), transfers.end())](Link& link) {
      return ucx::exchange(link, kept);
    };
    enqueue(stream, std::move(call));
  }

 private:
  // Such a collective changes nothing in a group of one.
  void in_place(Stream& stream, Signature signature, std::function<Routine(Link&)> algorithm) {
    if (size() > 1) enqueue(stream, collective(queue_.link(), signature, std::move(algorithm)));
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

Routine disconnect(Link& link, int ranks) {
  Batch batch;
  for (int rank = 0; rank < ranks; ++rank) batch.add(link.worker().disconnect(rank), rank);
  co_await batch;
}

class UcxTransport final : public Transport {
 public:
  explicit UcxTransport(const World& world) : world_(world), settings_(choose_settings(world)), worker_(settings_) {
    worker_.set_peers(world.all_gather("ucx::make_transport", worker_.address()));
    if (world.store()) world.store()->run_postponed();
    progress_ = std::make_shared<Progress>(world, worker_);
  }

  ~UcxTransport() override {
    // An exception may be this rank's alone, and then the others will not come.
    const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_ && world_.size() > 1;
    const bool closed = !unwinding && !progress_->failed() && close();
    const bool idle = progress_->stop();
    if (closed) return;
    // The program may catch the exception on all ranks and go on. Its next transport then frees this one's worker.
    std::function<void()> cleanup = worker_.abandon();
    if (idle && world_.store()) world_.store()->postpone(std::move(cleanup));
  }

  std::unique_ptr<Communicator> connect(const Group& group) override {
    const std::string purpose = fmt::format("Transport::connect for group '{}'", group.name);
    const uint32_t context = first_context_ + static_cast<uint32_t>(queues_.size());
    std::vector<uint32_t> contexts;
    for (const std::string& text : world_.all_gather(purpose, group.members, std::to_string(context))) {
      contexts.push_back(std::stoul(text));
    }
    const auto rank = static_cast<int>(std::ranges::find(group.members, world_.rank()) - group.members.begin());
    CallQueue& queue = queues_.emplace_back(Link(worker_, group, rank, std::move(contexts), bytes_sent_));
    // This opens the connections, while all members are known to be there.
    submit(queue, collective(queue.link(), {Signature::Kind::barrier}, barrier)).get();
    return std::make_unique<UcxCommunicator>(progress_, queue);
  }

  std::string description() const override {
    std::string transports;
    for (const char letter : settings_.at("TLS")) transports += letter == ',' ? ", " : std::string(1, letter);
    if (transports.starts_with('^')) transports.replace(0, 1, "all but ");
    const bool between_nodes = world_.local_size() < world_.size() && settings_.contains("NET_DEVICES");
    return fmt::format("UCX {} ({}){}", Worker::version(), transports,
                       between_nodes ? " on " + settings_.at("NET_DEVICES") : "");
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

 private:
  // The progress thread keeps the deadline.
  std::future<void> submit(CallQueue& queue, Call call) {
    const auto promise = std::make_shared<std::promise<void>>();
    call.completion = [promise](const std::exception_ptr& failure) {
      failure ? promise->set_exception(failure) : promise->set_value();
    };
    progress_->submit(&queue, std::move(call));
    return promise->get_future();
  }

  // Closing is a call in every group and in the store, so a peer that waits for anything else fails at once.
  bool close() try {
    std::vector<std::future<void>> closing;
    for (CallQueue& queue : queues_) {
      closing.push_back(submit(queue, collective(queue.link(), {Signature::Kind::close}, barrier)));
    }
    world_.all_gather("the transport's destructor", "");
    for (std::future<void>& call : closing) call.get();
    // No worker goes before every rank has had its last message and closed its connections.
    if (!queues_.empty()) {
      Call call{.algorithm = [ranks = world_.size()](Link& link) { return disconnect(link, ranks); }};
      call.signatures.resize(queues_.front().link().size());
      submit(queues_.front(), std::move(call)).get();
    }
    world_.all_gather("the transport's destructor", "");
    return true;
  } catch (const CommError&) {
    return false;  // it is the job's fault now, so whoever still waits for something hears of it
  }

  World world_;
  Settings settings_;
  Worker worker_;
  std::atomic<int64_t> bytes_sent_ = 0;
  // UCX takes messages from whoever reaches its port. With random tags, another job's match no receive of this one.
  uint32_t first_context_ = std::random_device()();
  std::list<CallQueue> queues_;
  std::shared_ptr<Progress> progress_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace

std::unique_ptr<Transport> make_transport(const World& world) { return std::make_unique<UcxTransport>(world); }

}  // namespace braid::ucx
