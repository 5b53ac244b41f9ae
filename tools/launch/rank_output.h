#pragma once

#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "tools/launch/round.h"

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

/// Where the standard streams of a node's ranks go. Files are FOLDER/RUN-ID_XXXXXX/attempt_ROUND/LOCAL-RANK/stdout.log
/// and stderr.log, as under torchrun.
class RankOutput {
 public:
  /// Makes the job's folder if it needs one. `options` must outlive the object.
  explicit RankOutput(const LaunchOptions& options);

  /// Makes a round's files. It comes before the calls below, which are about that round.
  void prepare(const Round& round);
  /// Sets up the calling process, which is to be that rank.
  void redirect(int local_rank) const;
  std::optional<Tee> start_tee() const;

  /// Whether what the rank writes to standard error reaches the launcher's.
  bool shows_errors(int local_rank) const;
  /// Where it is kept, if anywhere.
  std::optional<std::filesystem::path> error_file(int local_rank) const;

 private:
  bool shown(int local_rank) const;
  std::filesystem::path rank_folder(int local_rank) const;
  std::optional<std::filesystem::path> file(int local_rank, int stream) const;
  std::string prefix(int local_rank) const;

  const LaunchOptions& options_;
  std::filesystem::path folder_;  // empty if there is none
  Round round_;
};

}  // namespace braid
