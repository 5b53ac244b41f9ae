#pragma once

#include <array>

#include <braid/comm/communicator.h>

namespace braid::checking {

/// Stands in for a group of two ranks on one thread, which run in turn and each time from the start. A call gets what
/// the peer gave to the same call in its last run, so each turn makes at least one more call right.
class Replay {
 public:
  /// For one run of a rank, on a device whose memory the host can address. The replay must outlive it.
  std::unique_ptr<Transport> transport(int rank);

  /// Once both ranks have run: how many runs of both make all calls right. Throws a Bug if their calls differ.
  size_t rounds() const;

  /// What a rank gave to its calls.
  struct Tape {
    std::vector<std::vector<std::byte>> collectives;
    std::vector<std::vector<std::byte>> sends;
    std::string calls_text;  ///< The collectives in words.
    size_t receives = 0;
  };

 private:
  std::array<Tape, 2> tapes_;
};

}  // namespace braid::checking
