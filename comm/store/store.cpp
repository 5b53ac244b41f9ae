#include "comm/store/store.h"

#include <algorithm>
#include <array>

#include <braid/core/host.h>
#include "comm/store/handshake.h"
#include "comm/store/rank_status.h"
#include "core/check.h"
#include "core/progress.h"

namespace braid {
namespace {

using Type = StoreMessage::Type;

// For answers that the server gives without waiting for any rank.
constexpr Seconds answer_timeout{10};
// For the rank that prints the job's message.
constexpr Seconds print_time{1};

}  // namespace

Store::Store(const StoreAddress& address, int rank, int size, Seconds patience)
    : rank_(rank), size_(size), connection_(connect_authenticated(address, patience)), reporter_(rank) {
  require<ConfigError>(0 <= rank && rank < size, "there is no rank {} in a job of {} ranks", rank, size);
  connection_.send({Type::hello, {rank, size}, {host_name()}});
  thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  Lock lock(mutex_);
  require<Rejected>(wait(lock, default_timeout, [&] { return welcomed_; }),
                    "the store at {} did not admit rank {} of {}: the job has another size, or has had that rank",
                    address.endpoint(), rank, size);
}

Store::~Store() {
  thread_.request_stop();
  thread_.join();
  connection_.send({Type::goodbye});
}

std::pair<std::string, std::string> Store::route() const {
  return {local_address(connection_.socket()), peer_address(connection_.socket())};
}

void Store::set_activity(Activity activity) {
  const Lock lock(mutex_);
  activity_ = std::move(activity);
}

Activity Store::activity() const {
  Activity activity = activity_;
  if (!gathering_.empty()) activity.add_waiting(gathering_);
  return activity;
}

std::vector<std::string> Store::gather(std::string_view purpose, std::span<const int> members, std::string_view value) {
  Lock lock(mutex_);
  if (!fault_) send({Type::gather, {members.begin(), members.end()}, {std::string(purpose), std::string(value)}});
  gathering_ = purpose;
  for (Stopwatch wait; !gathered_ && !fault_ && stalled(wait.elapsed()) < timeout();) {
    changed_.wait_for(lock, heartbeat_period);
  }
  if (gathered_) {
    gathering_.clear();
    return *std::exchange(gathered_, std::nullopt);
  }
  lock.unlock();
  throw CommError(raise_timeout(fmt::format("rank {} waited {:g} s in {}", rank_, timeout().count(), purpose)));
}

bool Store::is_overdue(Seconds waited) {
  const Lock lock(mutex_);
  return stalled(waited) >= timeout();
}

// The part of a wait in which no rank has made progress.
Seconds Store::stalled(Seconds waited) { return std::min(waited, since_progress_.elapsed()); }

std::optional<std::string> Store::fault() const {
  const Lock lock(mutex_);
  return fault_;
}

bool Store::has_left(int rank) const {
  const Lock lock(mutex_);
  return left_.contains(rank);
}

void Store::sign_off(std::string_view topic, const std::map<int, int64_t>& calls) {
  StoreMessage message{Type::sign_off, {}, {std::string(topic)}};
  for (const auto& [peer, count] : calls) message.numbers.insert(message.numbers.end(), {peer, count});
  const Lock lock(mutex_);
  send(message);
}

void Store::forget_sign_offs(std::string_view topic) {
  const Lock lock(mutex_);
  std::erase_if(signed_off_, [&](const auto& entry) { return entry.first.second == topic; });
}

void Store::postpone(std::function<void()> cleanup) {
  const Lock lock(mutex_);
  postponed_.push_back(std::move(cleanup));
}

void Store::run_postponed() {
  Lock lock(mutex_);
  const std::vector<std::function<void()>> cleanups = std::exchange(postponed_, {});
  lock.unlock();
  for (const auto& cleanup : cleanups) cleanup();
}

std::optional<int64_t> Store::signed_off(int rank, std::string_view topic) const {
  const Lock lock(mutex_);
  const auto entry = signed_off_.find({rank, std::string(topic)});
  return entry == signed_off_.end() ? std::nullopt : std::optional(entry->second);
}

std::string Store::raise(std::string_view cause) { return submit_fault({Type::raise, {}, {std::string(cause)}}); }

std::string Store::raise_timeout(std::string_view cause) {
  return submit_fault({Type::overdue, {timeout_ms()}, {std::string(cause)}});
}

std::string Store::submit_fault(const StoreMessage& message) {
  Lock lock(mutex_);
  if (!fault_) send(message);
  if (!wait(lock, answer_timeout, [&] { return fault_.has_value(); })) {
    fault_ = message.texts[0] + ", and the job's store does not answer";
  }
  return *fault_;
}

bool Store::report(const Failure& failure) {
  Lock lock(mutex_);
  reported_first_.reset();
  send({Type::report, {failure.status, failure.printed_by_rank}, {failure.message}});
  wait(lock, answer_timeout, [&] { return reported_first_.has_value(); });
  const bool first = reported_first_.value_or(reporter_ == rank_);
  // Another launcher than ours kills all ranks when one exits, and would not let the message be printed.
  for (Stopwatch wait; !first && !supervised_ && !left_.contains(reporter_) && wait.elapsed() < print_time;) {
    changed_.wait_for(lock, heartbeat_period);
  }
  return first;
}

int64_t Store::timeout_ms() const { return static_cast<int64_t>(std::min(timeout().count() * 1e3, 1e18)); }

void Store::send(const StoreMessage& message) {
  connection_.send(message);
  if (connection_.event().events & POLLOUT) doorbell_.ring();
}

bool Store::wait(Lock& lock, Seconds limit, const std::function<bool()>& done) {
  for (Stopwatch wait; !done() && !server_lost_ && wait.elapsed() < limit;) {
    changed_.wait_for(lock, heartbeat_period);
  }
  return done();
}

void Store::listen(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { doorbell_.ring(); });
  auto next_heartbeat = std::chrono::steady_clock::now();
  Lock lock(mutex_);
  while (!stop.stop_requested()) {
    const bool frozen = !supervised_ && server_silence_.elapsed() > std::max(timeout(), tolerated_silence);
    if (frozen || !connection_.open()) return lose_server(lock, frozen, stop);
    if (const auto now = std::chrono::steady_clock::now(); now >= next_heartbeat) {
      const auto [waiting, finished] = activity();
      connection_.send({Type::heartbeat, {timeout_ms(), progress_count()}, {waiting, finished}});
      next_heartbeat = now + std::chrono::floor<std::chrono::milliseconds>(heartbeat_period);
    }
    std::array events{connection_.event(), doorbell_.event()};
    lock.unlock();
    wait_for_events(events, heartbeat_period);
    if (events[1].revents != 0) doorbell_.clear();
    lock.lock();
    if (events[0].revents == 0) continue;
    server_silence_ = {};
    connection_.transfer();
    try {
      while (std::optional<StoreMessage> message = connection_.receive()) handle(std::move(*message));
    } catch (const std::exception&) {
      connection_.close();  // whatever listens there is no store
    }
    changed_.notify_all();
  }
}

// With the server goes what it knew of the other ranks, so the report has only this one and rank 0.
void Store::lose_server(Lock& lock, bool frozen, const std::stop_token& stop) {
  using State = RankStatus::State;
  std::string fault = fmt::format("rank {} lost the job's store: its host has ended", rank_);
  if (!supervised_ && !fault_) {
    fault = frozen
                ? fmt::format("rank 0 is frozen: the job's store, which it hosts, has sent no heartbeat for {:.1f} s",
                              server_silence_.elapsed().count())
                : fmt::format("rank 0 has ended, so rank {} lost the job's store", rank_);
    for (Stopwatch wait;
         activity().waiting.empty() && !stop.stop_requested() && wait.elapsed() < longest_fault_delay;) {
      changed_.wait_for(lock, heartbeat_period);
    }
    fault += describe_ranks(std::array{RankStatus{0, frozen ? State::silent : State::ended, server_host_},
                                       RankStatus{rank_, State::running, host_name(), activity()}});
  }
  if (!fault_) fault_ = fault;
  server_lost_ = true;
  changed_.notify_all();
}

void Store::handle(StoreMessage message) {
  switch (message.type) {
    case Type::welcome:
      welcomed_ = true;
      supervised_ = message.numbers.at(0) != 0;
      server_host_ = message.texts.at(0);
      break;
    case Type::pulse:
      reporter_ = static_cast<int>(message.numbers.at(0));
      break;
    case Type::progressed:
      since_progress_ = {};
      break;
    case Type::gathered:
      if (!fault_) gathered_ = std::move(message.texts);
      break;
    case Type::fault:
      if (!fault_) fault_ = message.texts.at(0);
      break;
    case Type::left:
      left_.insert(static_cast<int>(message.numbers.at(0)));
      break;
    case Type::reported:
      reported_first_ = message.numbers.at(0) != 0;
      break;
    case Type::signed_off:
      signed_off_[{static_cast<int>(message.numbers.at(0)), message.texts.at(0)}] = message.numbers.at(1);
      break;
    default:
      fail<CommError>("unknown message");
  }
}

}  // namespace braid
