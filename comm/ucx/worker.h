#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <braid/core/range.h>
#include "comm/ucx/settings.h"

struct ucp_context;
struct ucp_worker;
struct ucp_ep;

namespace braid::ucx {

/// UCX prints an error for each message to a peer that has ended, which would bury the job's one message. The requests
/// fail all the same. This does nothing if the user has set UCX_LOG_LEVEL.
void silence_errors_on_this_thread();

/// Tagged messages between world ranks: all that Braid uses of UCP. One thread at a time may use it.
class Worker {
 public:
  /// An operation that has been started. Pass it to test() until that returns a result.
  using Request = void*;

  explicit Worker(const Settings& settings);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  static std::string version();
  std::string address() const;
  /// Every rank's address(). A connection opens with its first message.
  void set_peers(std::vector<std::string> addresses);

  Request send(int rank, uint64_t tag, std::span<const std::byte> bytes);
  /// Messages of one tag match in the order in which they were sent.
  Request receive(uint64_t tag, std::span<std::byte> bytes);
  /// Closes the connection to a rank, if there is one, once all that was sent has left.
  Request disconnect(int rank);
  /// Nothing while the request is unfinished, then an empty text for success or the cause of its failure.
  std::optional<std::string_view> test(Request request);

  /// Moves messages. Nothing else does. True if there was anything to do.
  bool progress();
  /// Asks for descriptor() to become readable when there is more to do. UCX may refuse.
  bool arm();
  int descriptor() const { return descriptor_; }

  /// Lets go of UCX's resources, in place of an orderly close. UCX cannot cancel a send, and a worker that vanished
  /// would break the peers before they heard why. Without progress it touches no buffer. The result frees them, which
  /// is safe only if no request was unfinished, and once the peers have stopped too.
  std::function<void()> abandon();

 private:
  std::unique_ptr<ucp_context, void (*)(ucp_context*)> context_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker*)> worker_;
  int descriptor_ = -1;
  std::vector<std::string> addresses_;
  std::vector<ucp_ep*> endpoints_;  // by rank, owned by worker_
};

}  // namespace braid::ucx
