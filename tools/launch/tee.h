#pragma once

#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace braid {

/// Copies whole lines from growing files to this process's streams. It has a thread, so that a terminal or pipe that
/// stalls holds up neither the ranks nor their supervision.
class Tee {
 public:
  struct Source {
    std::ifstream file;
    int destination;  ///< A descriptor.
    std::string prefix;
    std::string unfinished;  ///< The start of a line.
  };

  /// Destruction copies all that has been written by then.
  explicit Tee(std::vector<Source> sources);

 private:
  std::jthread thread_;
};

}  // namespace braid
