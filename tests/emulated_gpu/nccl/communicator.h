#pragma once

#include <optional>
#include <set>

#include "tests/emulated_gpu/nccl/operation.h"
#include "tests/emulated_gpu/runtime/driver.h"

namespace braid::emulated {

/// One rank's end. A call only begins a step of the host's work, and poll() carries it on, as NCCL's own thread would.
/// So nothing is on the stream before poll() has reported success.
///
/// As with NCCL between GPUs of one machine, a dead peer goes unnoticed, and after a failure the operations stay on
/// their streams until abort().
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  Communicator(const ncclUniqueId& id, int rank, int size, const ncclConfig_t& config);

  int rank() const { return rank_; }
  int size() const { return segment_->size; }
  int device() const { return device_; }
  bool blocking() const { return blocking_; }
  bool idle() const { return operations_.empty(); }

  /// Refuses a call that may not be made now, or whose arguments are wrong.
  void check(const Driver& driver, const Call& call, cudaStream_t stream) const;
  void begin_launch(Driver& driver, std::vector<Call> calls, std::shared_ptr<Queue> queue);
  void begin_finalize();
  /// True once the step is complete. Refuses after a failure on any rank.
  bool poll(Driver& driver);

  /// NCCL's buffers take a GPU's memory in proportion to its thread blocks: at once for collectives, and for a peer at
  /// the first transfer. The sizes are those that were reported for H100s with NVLink.
  void take_buffers(Driver& driver);
  void free_buffers(Driver& driver);

  void leave() { segment_->members[rank_].left = true; }
  void abort();

  /// The peers that a launch or a running operation waits for.
  std::vector<int> awaited() const;
  /// What waits for them.
  std::string describe_wait() const;
  Segment& segment() const { return *segment_; }

 private:
  enum class Step : std::uint8_t { joining, none, launching, finalizing, finalized };

  void check_ready() const;
  void charge(Driver& driver, uint64_t bytes);
  bool join();
  bool launch(Driver& driver);
  bool finalize(Driver& driver);
  Progress run(Operation& operation, uint64_t number, bool& started);

  std::shared_ptr<Segment> segment_;
  int rank_;
  int device_ = Driver::current_device();
  bool blocking_;
  bool aborted_ = false;
  uint64_t most_blocks_;
  uint64_t charged_ = 0;
  std::set<int> peers_;  // that it has buffers for
  bool sums_in_switch_;  // with NVLS, whose order of summing changes from call to call
  uint64_t collectives_ = 0;

  Step step_ = Step::joining;
  bool polled_ = false;
  std::shared_ptr<Operation> launching_;
  std::shared_ptr<Queue> launch_queue_;
  std::vector<int> unconnected_;

  std::deque<std::shared_ptr<Operation>> operations_;  // on streams; they run one at a time, in this order
  bool running_ = false;                               // whether the first has started
};

}  // namespace braid::emulated
