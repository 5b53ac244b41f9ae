#include "braid/comm/launch/supervisor.h"

#include <array>
#include <cstring>

#include <fmt/core.h>

namespace braid {
namespace {

// How long a rank has to print its failure and exit, and how long all have after a signal is passed on.
constexpr Seconds report_grace{10};
constexpr Seconds signal_grace{3};

std::string name_of_signal(int signal) {
  const char* abbreviation = sigabbrev_np(signal);
  return abbreviation != nullptr ? fmt::format("SIG{}", abbreviation) : fmt::format("signal {}", signal);
}

}  // namespace

Supervisor::Supervisor(std::string program, int ranks, const Keeper& keeper, StoreServer& store,
                       const SignalQueue& signals)
    : program_(std::move(program)), keeper_(keeper), store_(store), signals_(signals) {
  for (int rank = 0; rank < ranks; ++rank) running_.insert(rank);
}

Supervisor::Outcome Supervisor::run() {
  std::optional<Failure> failure;
  bool interrupted = false;
  while (!failure && !running_.empty()) {
    sleep();
    // Signals come first: Ctrl-C also kills the ranks, which is then no failure of theirs.
    if (const std::optional<int> signal = signals_.next()) {
      interrupted = store_.claim({.status = 128 + *signal,
                                  .message = fmt::format("the job was ended by {}", name_of_signal(*signal)),
                                  .printed_by_rank = false});
      if (interrupted) keeper_.signal_ranks(*signal);
    }
    collect();
    if (const std::optional<Failure> frozen = store_.frozen()) store_.claim(*frozen);
    failure = store_.failure();
  }
  if (!failure) return {};

  const auto busy = [&] {
    return interrupted ? !running_.empty() : failure->printed_by_rank && running_.contains(failure->rank);
  };
  const Seconds grace = interrupted ? signal_grace : report_grace;
  for (Stopwatch wait; busy() && wait.elapsed() < grace && !signals_.next(); collect()) sleep();
  return {failure->status, failure->printed_by_rank ? "" : failure->message};
}

void Supervisor::collect() {
  while (const std::optional<Keeper::Ending> ending = keeper_.next_ending()) {
    running_.erase(ending->rank);
    if (ending->kind == Keeper::Ending::Kind::exited && ending->code == 0) {
      store_.mark_left(ending->rank);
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
