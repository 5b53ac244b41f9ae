#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "braid/braid.h"

namespace braid::cli {

/// Writes a line to standard output, at once.
void print_line(std::string_view line);

/// Keeps a closed pipe from ending a run, and a closed standard stream from being reopened as one of its files.
void guard_standard_streams();

/// Writes "PROGRAM: message" to standard error.
void print_error(std::string_view program, std::string_view message);

/// A run's output: log lines, and progress. On a terminal, progress is one line that is redrawn. Elsewhere it is a
/// plain line now and then.
class Progress {
 public:
  explicit Progress(int64_t steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends an unfinished line, so that an error gets its own.
  ~Progress();

  void print(std::string_view line);
  void update(const StepMetrics& metrics);

 private:
  using Clock = std::chrono::steady_clock;

  std::string format(const StepMetrics& metrics) const;

  int64_t steps_;
  bool terminal_;
  bool line_open_ = false;
  int64_t updates_ = 0;
  double mean_step_s_ = 0;
  Clock::time_point last_shown_;
};

}  // namespace braid::cli
