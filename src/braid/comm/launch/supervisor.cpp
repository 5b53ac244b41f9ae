#include "braid/comm/launch/supervisor.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace braid {
namespace {

// How long a rank has to print its failure and exit.
constexpr Seconds report_grace{10};

}  // namespace

Supervisor::Supervisor(std::string program, const LaunchOptions& options, const Keeper& keeper, StoreServer& store,
                       const SignalQueue& signals)
    : program_(std::move(program)),
      shutdown_timeout_(options.shutdown_timeout),
      keeper_(keeper),
      store_(store),
      signals_(signals) {
  for (int rank = 0; rank < options.ranks; ++rank) running_.insert(rank);
}

Supervisor::Outcome Supervisor::run() {
  do {
    sleep();
    // Signals come first: Ctrl-C also kills the ranks, which is then no failure of theirs.
    while (const std::optional<Signal> signal = signals_.next()) hear(*signal);
    collect();
    if (const std::optional<Failure> frozen = store_.frozen()) store_.claim(*frozen);
  } while (!finished());
  const std::optional<Failure> failure = store_.failure();
  if (!failure) return {stopped_ ? stopped_status : 0};
  return {failure->status, failure->printed_by_rank ? "" : failure->message};
}

// The store hears nothing of it, since the ranks need each other to save.
void Supervisor::hear(Signal signal) {
  if (heard_.empty()) since_signal_ = {};
  if (std::ranges::count(heard_, signal.number) == 0) keeper_.signal_ranks(signal);
  heard_.push_back(signal.number);
}

bool Supervisor::finished() {
  if (running_.empty()) return true;
  if (!heard_.empty()) {
    // Ranks may be saving, so even a failure leaves them their time.
    if (std::ranges::count(heard_, SIGINT) > 1) {
      store_.claim(ended_by_signal(""));
    } else if (since_signal_.elapsed() > shutdown_timeout_) {
      store_.claim(
          ended_by_signal(fmt::format(": rank {} had not stopped after {:g} s (--shutdown-timeout), and was killed",
                                      *running_.begin(), shutdown_timeout_.count())));
    } else {
      return store_.frozen().has_value();
    }
    return true;
  }
  const std::optional<Failure> failure = store_.failure();
  if (!failure) return false;
  if (!since_failure_) since_failure_.emplace();
  return !failure->printed_by_rank || !running_.contains(failure->rank) || since_failure_->elapsed() > report_grace;
}

Failure Supervisor::ended_by_signal(std::string_view detail) const {
  return {.status = 128 + heard_.front(),
          .message = fmt::format("the job was ended by {}{}", name_of_signal(heard_.front()), detail),
          .printed_by_rank = false};
}

void Supervisor::collect() {
  while (const std::optional<Keeper::Ending> ending = keeper_.next_ending()) {
    const auto [rank, kind, code] = *ending;
    const bool exited = kind == Keeper::Ending::Kind::exited;
    running_.erase(rank);
    if (exited && (code == 0 || code == stopped_status)) {
      stopped_ |= code == stopped_status;
      store_.mark_left(rank);
    } else if (kind != Keeper::Ending::Kind::not_started &&
               std::ranges::count(heard_, exited ? code - 128 : code) > 0) {
      store_.claim(ended_by_signal(""));
    } else {
      store_.claim(failure_of(*ending));
    }
  }
}

Failure Supervisor::failure_of(Keeper::Ending ending) const {
  const auto [rank, kind, code] = ending;
  Failure failure{.rank = rank, .printed_by_rank = false};
  switch (kind) {
    case Keeper::Ending::Kind::exited:
      failure.status = code;
      failure.message = fmt::format("rank {} exited with status {}", rank, code);
      break;
    case Keeper::Ending::Kind::killed:
      failure.message = fmt::format("rank {} was killed by {}{}", rank, name_of_signal(code),
                                    code == SIGKILL ? " (the kernel does that when memory runs out)" : "");
      break;
    case Keeper::Ending::Kind::not_started:
      failure.status = 2;
      failure.message = fmt::format("cannot start {}: {}", program_, std::generic_category().message(code));
      if (code == ENOENT && program_.find('/') == std::string::npos) {
        failure.message += " (it is not in PATH: give its path)";
      }
      break;
  }
  return failure;
}

void Supervisor::sleep() const {
  std::array events{signals_.event(), keeper_.event()};
  wait_for_events(events, heartbeat_period);
}

}  // namespace braid
