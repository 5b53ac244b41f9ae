#include "tools/launch/node.h"

#include <algorithm>
#include <cstdlib>

#include <fmt/core.h>

#include <braid/comm/world.h>
#include "tools/launch/binding.h"

namespace braid {
namespace {

bool under_nohup() {
  struct sigaction action{};
  sigaction(SIGHUP, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

sigset_t stopping_signals(const std::vector<int>& numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  if (under_nohup()) sigdelset(&signals, SIGHUP);
  return signals;
}

std::vector<Cpus> plan_cpus(const LaunchOptions& options) {
  if (options.binding == Binding::none) return {};
  return plan_binding(options.binding, options.ranks, Topology::of_this_machine());
}

}  // namespace

Node::Node(const LaunchOptions& options, std::string program, Body body)
    : options_(options),
      program_(std::move(program)),
      body_(std::move(body)),
      cpus_(plan_cpus(options)),
      output_(options),
      signals_(stopping_signals(options.signals)) {}

void Node::start(const Round& round) {
  first_rank_ = round.first_rank;
  output_.prepare(round);
  subreaper_.emplace(options_.ranks, [&](int local_rank) {
    signals_.release();
    set_variables(options_, round, local_rank);
    output_.redirect(local_rank);
    if (!cpus_.empty()) {
      bind_to(cpus_[local_rank]);
      setenv(cpu_sharers_variable, std::to_string(std::ranges::count(cpus_, cpus_[local_rank])).c_str(), 1);
    }
    return body_(round, first_rank_ + local_rank);
  });
  tee_ = output_.start_tee();
}

std::optional<Subreaper::Exit> Node::next_exit() const {
  std::optional<Subreaper::Exit> ended = subreaper_ ? subreaper_->next_exit() : std::nullopt;
  if (ended) ended->rank += first_rank_;
  return ended;
}

void Node::signal_ranks(Signal signal) const {
  // Another node's hang-up stops the whole job, but these ranks have inherited nohup and would not handle it.
  if (signal.number == SIGHUP && under_nohup()) signal.number = SIGTERM;
  if (subreaper_) subreaper_->signal_ranks(signal);
}

void Node::kill_ranks(const std::function<void()>& meanwhile) {
  if (subreaper_) subreaper_->kill_all(meanwhile);
  subreaper_.reset();
  tee_.reset();
}

std::optional<Signal> Node::next_signal() {
  while (const std::optional<Signal> signal = signals_.next()) {
    heard_.push_back(signal->number);
    if (std::ranges::count(heard_, signal->number) == 1) return signal;
  }
  return std::nullopt;
}

std::optional<int> Node::stop_signal() const { return heard_.empty() ? std::nullopt : std::optional(heard_.front()); }

bool Node::impatient() const { return std::ranges::count(heard_, SIGINT) > 1; }

void Node::sleep(std::vector<pollfd> others) const {
  others.push_back(signals_.event());
  if (subreaper_) others.push_back(subreaper_->event());
  wait_for_events(others, heartbeat_period);
}

void Node::log(std::string_view line) const {
  if (options_.log) options_.log(line);
}

void Node::report(const Failure& failure) const {
  if (failure.message.empty()) return;
  if (failure.rank < first_rank_ || failure.rank - first_rank_ >= options_.ranks) return log(failure.message);
  const int local_rank = failure.rank - first_rank_;
  if (output_.shows_errors(local_rank)) {
    if (!failure.printed_by_rank) log(failure.message);
    return;
  }
  const std::optional<std::filesystem::path> file = output_.error_file(local_rank);
  log(file ? fmt::format("{} (see {})", failure.message, file->string()) : failure.message);
}

Failure ended_by(int signal, std::string_view detail) {
  return job_failure(fmt::format("the job was ended by {}{}", name_of_signal(signal), detail), 128 + signal);
}

Failure job_failure(std::string message, int status) {
  return {.rank = -1, .status = status, .message = std::move(message), .printed_by_rank = false};
}

}  // namespace braid
