#include "braid/comm/store/store.h"

#include <array>

#include "braid/comm/store/gate.h"
#include "braid/core/check.h"

namespace braid {
namespace {

using Type = Message::Type;

// For answers that the server gives without waiting for any rank.
constexpr Seconds answer_timeout{10};
constexpr Seconds entry_timeout{60};

}  // namespace

Store::Store(const StoreAddress& address, int rank, int size)
    : rank_(rank), size_(size), connection_(enter(address, entry_timeout)) {
  require<ConfigError>(0 <= rank && rank < size, "there is no rank {} in a job of {} ranks", rank, size);
  connection_.send({Type::hello, {rank, size}});
  thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  Lock lock(mutex_);
  require<CommError>(wait(lock, default_timeout, [&] { return welcomed_; }),
                     "the store at {} did not admit rank {} of {}: RANK or WORLD_SIZE were changed", address.endpoint(),
                     rank, size);
}

Store::~Store() {
  thread_.request_stop();
  thread_.join();
  connection_.send({Type::goodbye});
}

std::vector<std::string> Store::gather(std::string_view purpose, std::span<const int> members, std::string_view value) {
  Lock lock(mutex_);
  if (!fault_) send({Type::gather, {members.begin(), members.end()}, {std::string(purpose), std::string(value)}});
  wait(lock, timeout(), [&] { return gathered_ || fault_; });
  if (gathered_) return *std::exchange(gathered_, std::nullopt);
  lock.unlock();
  throw CommError(raise_timeout(fmt::format("rank {} waited {:g} s in {}", rank_, timeout().count(), purpose)));
}

std::optional<std::string> Store::fault() const {
  const Lock lock(mutex_);
  return fault_;
}

bool Store::has_left(int rank) const {
  const Lock lock(mutex_);
  return left_.contains(rank);
}

void Store::sign_off(std::string_view topic, const std::map<int, int64_t>& calls) {
  Message message{Type::sign_off, {}, {std::string(topic)}};
  for (const auto& [peer, count] : calls) message.numbers.insert(message.numbers.end(), {peer, count});
  const Lock lock(mutex_);
  send(message);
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

std::string Store::submit_fault(const Message& message) {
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
  return reported_first_.value_or(true);
}

int64_t Store::timeout_ms() const { return static_cast<int64_t>(std::min(timeout().count() * 1e3, 1e18)); }

void Store::send(const Message& message) {
  connection_.send(message);
  if (connection_.event().events & POLLOUT) doorbell_.ring();
}

bool Store::wait(Lock& lock, Seconds limit, const std::function<bool()>& done) {
  for (Stopwatch wait; !done() && connection_.open() && wait.elapsed() < limit;) {
    changed_.wait_for(lock, heartbeat_period);
  }
  return done();
}

void Store::listen(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { doorbell_.ring(); });
  auto next_heartbeat = std::chrono::steady_clock::now();
  Lock lock(mutex_);
  while (!stop.stop_requested() && connection_.open()) {
    if (const auto now = std::chrono::steady_clock::now(); now >= next_heartbeat) {
      connection_.send({Type::heartbeat, {timeout_ms()}});
      next_heartbeat = now + std::chrono::floor<std::chrono::milliseconds>(heartbeat_period);
    }
    std::array events{connection_.event(), doorbell_.event()};
    lock.unlock();
    wait_for_events(events, heartbeat_period);
    if (events[1].revents != 0) doorbell_.clear();
    lock.lock();
    if (events[0].revents == 0) continue;
    connection_.transfer();
    try {
      while (std::optional<Message> message = connection_.receive()) handle(std::move(*message));
    } catch (const std::exception&) {
      connection_.close();  // whatever listens there is no store
    }
    if (!connection_.open() && !fault_) fault_ = fmt::format("rank {} lost the job's store: its host has ended", rank_);
    changed_.notify_all();
  }
}

void Store::handle(Message message) {
  switch (message.type) {
    case Type::welcome:
      welcomed_ = true;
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
