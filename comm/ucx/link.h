#pragma once

#include <atomic>
#include <coroutine>
#include <optional>
#include <utility>
#include <vector>

#include <braid/comm/communicator.h>
#include "comm/ucx/worker.h"

namespace braid::ucx {

/// Messages that are waited for together.
class Batch {
 public:
  /// `rank` is the world rank at the other end.
  void add(Worker::Request request, int rank) { requests_.push_back({request, rank}); }
  /// True once all have finished, and the batch is empty again. Throws if one has failed.
  bool test(Worker& worker);
  /// The world ranks of the messages that were unfinished at the last test().
  std::vector<int> awaited() const;

 private:
  struct Entry {
    Worker::Request request;
    int rank;
  };
  std::vector<Entry> requests_;
};

/// Between two members, each lane's messages match in order, whatever happens in the other lanes.
enum class Lane : std::uint8_t { announcements, data, results };

/// Messages between the members of one group, who are named by their ranks within it.
class Link {
 public:
  /// `contexts` holds each member's own number for this link, which sets its messages apart from other links'.
  Link(Worker& worker, Group group, int rank, std::vector<uint32_t> contexts, std::atomic<int64_t>& bytes_sent);

  Worker& worker() const { return worker_; }
  const Group& group() const { return group_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(group_.members.size()); }
  /// The other members, from the next one onward, so that not all begin with the same.
  const std::vector<int>& peers() const { return peers_; }

  /// Nothing is sent or received for no bytes.
  void send(Batch& batch, int peer, Lane lane, std::span<const std::byte> bytes);
  void receive(Batch& batch, int peer, Lane lane, std::span<std::byte> bytes);

  /// Uninitialised, and valid until the next request.
  std::byte* scratch(int64_t bytes);

 private:
  uint64_t tag(int from, int to, Lane lane) const;

  Worker& worker_;
  Group group_;
  int rank_;
  std::vector<int> peers_;
  std::vector<uint32_t> contexts_;
  std::atomic<int64_t>& bytes_sent_;
  std::vector<std::byte> scratch_;
};

/// A coroutine that posts messages and suspends with `co_await batch`. This lets an algorithm read from top to bottom
/// while one thread runs many of them.
class Routine {
 public:
  struct promise_type {
    Batch* awaited = nullptr;

    Routine get_return_object() { return Routine(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always await_transform(Batch& batch) {
      awaited = &batch;
      return {};
    }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  Routine(Routine&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Routine() {
    if (handle_) handle_.destroy();
  }

  /// Starts it, or goes on once the awaited batch has finished.
  void resume() {
    handle_.promise().awaited = nullptr;
    handle_.resume();
  }
  /// Null before the start and after the end.
  Batch* awaited() const { return handle_.promise().awaited; }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Routine(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace braid::ucx
