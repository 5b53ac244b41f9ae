#pragma once

#include <vector>

#include "tests/emulated_gpu/nccl/segment.h"
#include "tests/emulated_gpu/runtime/scheduler.h"

namespace braid::emulated {

struct Call {
  Signature signature;
  const void* input;  ///< Null in a receive.
  void* output;       ///< Null in a send.
  int peer = -1;      ///< Of a transfer.
  bool receives = false;
  int first_term = 0;  ///< The rank whose term a sum starts with.

  uint64_t input_bytes(int size) const;
  uint64_t output_bytes(int size) const;
};

/// A group of calls, which is one kernel on a GPU. All of them advance together, as messages between pairs of ranks.
/// A message has gone only once it is received, and carries its call, so that the receiver sees any mismatch.
class Operation {
 public:
  Operation(std::shared_ptr<Segment> segment, int rank, std::vector<Call> calls);

  /// How many of the calls involve this rank.
  uint64_t calls_with(int peer) const;
  void set_places(int peer, Places places);

  /// Opens this rank's ends of the mailboxes, and returns the peers that have yet to open theirs.
  std::vector<int> connect(bool collectives_too);
  /// After a mismatch it fails the segment and stays blocked.
  Progress advance();

  /// The peers of unfinished messages.
  std::vector<int> awaited() const;
  std::string describe() const;

 private:
  struct Message {
    size_t call;
    int peer;
    bool outgoing;
    Mailbox* mailbox;
    std::byte* data;
    uint64_t bytes;
    std::vector<std::byte> staging;  // what `data` points to, for a collective's incoming message
    Places places;
    uint64_t moved = 0;
    bool posted = false;
    bool done = false;
  };

  void add_message(size_t call, int peer, bool outgoing, const void* data, uint64_t bytes);
  bool send(Message& message);
  bool receive(Message& message);
  void write_result(size_t call);

  std::shared_ptr<Segment> segment_;
  int rank_;
  int size_;
  std::vector<Call> calls_;
  std::vector<Message> messages_;
};

}  // namespace braid::emulated
