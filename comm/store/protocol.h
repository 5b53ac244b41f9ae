#pragma once

#include <optional>
#include <string>
#include <vector>

#include <braid/core/range.h>
#include "comm/descriptor.h"

namespace braid {

inline constexpr Seconds default_timeout{300};
inline constexpr Seconds heartbeat_period{0.1};
/// Shorter silences happen on a busy machine, so they fail no job, however small its timeout.
inline constexpr Seconds tolerated_silence{2};
/// The longest that a fault is held back, for the other ranks to run into the calls that it will name.
inline constexpr Seconds longest_fault_delay{1};
inline constexpr uint64_t longest_message = 1 << 30;

/// Why a job ends.
struct Failure {
  int rank = 0;
  int status = 1;
  std::string message;
  bool printed_by_rank = true;  ///< Otherwise that is left to the launcher.
};

/// What a Store and the StoreServer say to each other.
struct StoreMessage {
  enum class Type : std::uint8_t {
    // At the Acceptor.   Numbers; texts.
    challenge,  // version; random bytes
    response,   // ; random bytes, proof
    verdict,    // version; proof, empty for a refusal
    // From a rank.
    hello,      // rank, size; host
    heartbeat,  // timeout in ms, progress_count(); the Activity's two texts
    gather,     // members; purpose, value
    raise,      // ; cause
    overdue,    // timeout in ms; cause
    report,     // status, printed by rank; message
    sign_off,   // a peer and its calls, for each peer; topic
    goodbye,
    // From the server.
    welcome,     // whether it is supervised; host
    pulse,       // the rank that is to print the job's message if the store is lost
    gathered,    // ; values
    fault,       // ; description
    left,        // rank
    reported,    // whether it was the first
    signed_off,  // rank, calls; topic
    progressed,  // some rank has, since this one was last told
  };

  Type type;
  std::vector<int64_t> numbers;
  std::vector<std::string> texts;
};

/// Messages over a socket, without ever blocking.
class Connection {
 public:
  explicit Connection(Descriptor socket);

  const Descriptor& socket() const { return socket_; }
  /// What to poll for before transfer().
  pollfd event() const;
  /// Writes and reads what the socket allows.
  void transfer();
  /// False once the other side has closed. What it sent before can still be received.
  bool open() const { return open_; }
  void close() { open_ = false; }

  /// From now on, messages are encrypted and authenticated with these keys of 32 bytes, which no other connection has.
  void encrypt(std::string sending_key, std::string receiving_key);

  void send(const StoreMessage& message);
  /// The next whole message. Throws a CommError if it is malformed, forged or longer than `limit` bytes.
  std::optional<StoreMessage> receive(uint64_t limit = longest_message);

 private:
  /// ChaCha20-Poly1305 for one direction. Its nonce counts the messages, so none can be repeated or left out.
  struct Cipher {
    std::string key;
    uint64_t messages = 0;

    void seal(std::string& body);
    void open(std::string& body);
  };

  void write();

  Descriptor socket_;
  bool open_ = true;
  std::optional<Cipher> sending_;
  std::optional<Cipher> receiving_;
  std::string incoming_;
  std::string outgoing_;
  size_t written_ = 0;  // of outgoing_
};

}  // namespace braid
