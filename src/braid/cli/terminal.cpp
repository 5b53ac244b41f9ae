#include "braid/cli/terminal.h"

#include <csignal>
#include <cstdio>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace braid::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view erase_line = "\r\033[K";

// A closed or full output must not end a run, so errors are ignored.
void write(std::FILE* file, std::string_view text) {
  std::ignore = std::fwrite(text.data(), 1, text.size(), file);
  std::ignore = std::fflush(file);
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole >= 3600) return fmt::format("{}h{:02}m", whole / 3600, whole % 3600 / 60);
  return whole >= 60 ? fmt::format("{}m{:02}s", whole / 60, whole % 60) : fmt::format("{}s", whole);
}

// A line that wraps cannot be erased again.
std::string fit_to_terminal(const std::string& line) {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? line.substr(0, size.ws_col - 1) : line;
}

}  // namespace

void guard_standard_streams() {
  std::signal(SIGPIPE, [](int) {});  // not SIG_IGN, which the launcher's programs would inherit
  for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDWR);  // takes the lowest free number
  }
}

void print_line(std::string_view line) { write(stdout, fmt::format("{}\n", line)); }

void print_error(std::string_view program, std::string_view message) {
  write(stderr, fmt::format("{}{}: {}\n", isatty(STDERR_FILENO) ? erase_line : "", program, message));
}

Progress::Progress(int64_t steps) : steps_(steps), terminal_(isatty(STDOUT_FILENO) != 0) {}

Progress::~Progress() {
  if (line_open_) write(stdout, "\n");
}

void Progress::print(std::string_view line) {
  write(stdout, fmt::format("{}{}\n", std::exchange(line_open_, false) ? erase_line : "", line));
}

void Progress::update(const StepMetrics& metrics) {
  // The first step warms up, so the second starts the average afresh.
  mean_step_s_ = ++updates_ <= 2 ? metrics.step_s : 0.9 * mean_step_s_ + 0.1 * metrics.step_s;
  const bool milestone = updates_ == 1 || metrics.step == steps_ || metrics.val_loss;
  if (!milestone && Clock::now() - last_shown_ < (terminal_ ? 100ms : 2000ms)) return;
  last_shown_ = Clock::now();
  if (milestone || !terminal_) {
    print(format(metrics));
  } else {
    write(stdout, fmt::format("{}{}", erase_line, fit_to_terminal(format(metrics))));
    line_open_ = true;
  }
}

std::string Progress::format(const StepMetrics& metrics) const {
  std::string line =
      fmt::format("step {:>{}}/{}  loss {:.4f}  norm {:.2f}  {} tokens/s", metrics.step, std::to_string(steps_).size(),
                  steps_, metrics.loss, metrics.grad_norm, format_count(metrics.tokens_per_s));
  if (metrics.val_loss) return fmt::format("{}  validation {:.4f}", line, *metrics.val_loss);
  if (updates_ == 1 || metrics.step == steps_) return line;
  return fmt::format("{}  {} left", line, format_duration(mean_step_s_ * static_cast<double>(steps_ - metrics.step)));
}

}  // namespace braid::cli
