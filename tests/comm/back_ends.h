#pragma once

#include <climits>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>

namespace braid::test {

/// A device and a transport that the communicator suite runs on.
struct BackEnd {
  std::string name;  ///< Part of the tests' names.
  /// Both are called in a forked rank.
  std::function<std::unique_ptr<Device>(const World&)> make_device;
  std::function<std::unique_ptr<Transport>(const World&, Device&)> make_transport;
  /// How many ranks it can run here, or 0 if it is absent. Called before the fork, so it must not start a driver.
  std::function<int()> most_ranks = [] { return INT_MAX; };
  /// Whether calls that do not match give an error that shows both. NCCL leaves them undefined.
  bool checks_calls = true;
  /// The numbers of ranks to check its results on.
  std::vector<int> sizes{1, 2, 3, 5};
  /// Starting a rank takes seconds, so those checks share one job for each size.
  bool starts_slowly = false;
};

inline void PrintTo(const BackEnd& back_end, std::ostream* stream) { *stream << back_end.name; }

/// Each program that links the suite defines its own list.
std::vector<BackEnd> back_ends();

}  // namespace braid::test
