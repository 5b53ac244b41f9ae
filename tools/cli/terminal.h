#pragma once

#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>

#include <braid/braid.h>

namespace braid::cli {

/// These write a result to standard output, at once. They throw an Error if it is lost, unless its reader has left.
void print(std::string_view text);
void print_line(std::string_view line);

/// Keeps a closed pipe from ending a run, and a closed standard stream from being reopened as one of its files.
void guard_standard_streams();

/// Writes "PROGRAM: message" to standard error.
void print_error(std::string_view program, std::string_view message);

/// A run's output: log lines, and progress. On a terminal, progress is one line that is redrawn. Elsewhere it is a
/// plain line now and then.
class Progress {
 public:
  explicit Progress(std::FILE* file = stdout);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends an unfinished line, so that an error gets its own.
  ~Progress();

  void print(std::string_view line);
  void update(const StepMetrics& metrics, int64_t steps);
  void update(const DataProgress& progress);
  /// Calls update(). It must not outlive this.
  OnDataProgress data_callback() {
    return [this](const DataProgress& progress) { update(progress); };
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_due();
  void show(const std::string& line);
  std::string format(const StepMetrics& metrics, size_t columns) const;

  std::FILE* file_;
  int64_t steps_ = 0;
  bool terminal_;
  bool line_open_ = false;
  int64_t updates_ = 0;
  double mean_step_s_ = 0;
  Clock::time_point last_shown_;
  DataProgress task_start_;  // the first report of the task under way
  int64_t task_done_ = 0;
  Clock::time_point task_started_;
};

}  // namespace braid::cli
