#include "comm/store/server.h"

#include <algorithm>

#include <braid/core/host.h>
#include "core/check.h"

namespace braid {

std::optional<std::vector<std::string>> Rendezvous::join(int rank, const Key& key, std::string value) {
  require<CommError>(places_[rank] == nullptr, "rank {} is in two gathers at once", rank);
  require<CommError>(std::ranges::count(key.members, rank) == 1, "rank {} is no member of its gather", rank);
  const auto entry = values_.try_emplace(key).first;
  entry->second[rank] = std::move(value);
  places_[rank] = &entry->first;
  if (entry->second.size() < key.members.size()) return std::nullopt;

  std::vector<std::string> values;
  for (const int member : key.members) {
    values.push_back(std::move(entry->second[member]));
    places_[member] = nullptr;
  }
  values_.erase(entry);
  return values;
}

std::vector<int> Rendezvous::awaited_by(int rank) const {
  if (places_[rank] == nullptr) return {};
  std::vector<int> awaited = places_[rank]->members;
  std::erase_if(awaited, [&](int member) { return places_[member] == places_[rank]; });
  return awaited;
}

std::optional<int> Rendezvous::deadlocked_with(int rank) const {
  for (const int other : awaited_by(rank)) {
    if (places_[other] != nullptr && std::ranges::count(places_[other]->members, rank) > 0) return other;
  }
  return std::nullopt;
}

namespace {

using State = RankStatus::State;
using Topic = StoreMessage::Type;

// How long a peer that has passed the acceptor may take to say which rank it is.
constexpr Seconds hello_timeout{60};
// How long after its connection a rank counts as gone. A launcher knows sooner, and knows how it ended.
constexpr Seconds leave_delay{0.5};
// Enough for each rank to have sent a heartbeat with news.
constexpr Seconds news_time = 2.5 * heartbeat_period;
// How long ranks have to hear of a fault before the server goes.
constexpr Seconds last_call{5};

Seconds from_milliseconds(int64_t count) { return Seconds(static_cast<double>(count) / 1e3); }

std::string fault_of(const Failure& failure) {
  return fmt::format("rank {} failed: {}", failure.rank, failure.message);
}

}  // namespace

StoreServer::StoreServer(Listener listener, int size, bool supervised)
    : acceptor_(std::move(listener)),
      supervised_(supervised),
      ranks_(size),
      rendezvous_(size),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void StoreServer::mark_left(int rank) {
  const std::lock_guard lock(mutex_);
  leave(rank);
}

bool StoreServer::claim(const Failure& failure) {
  std::unique_lock lock(mutex_);
  if (failure_ || !failure.message.starts_with(fmt::format("rank {} ", failure.rank))) return record(failure);
  failure_ = failure;
  // A program that never uses the store has nothing to account for.
  if (std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.status.state == State::absent; })) {
    publish(fault_of(failure));
    return true;
  }
  State& state = ranks_.at(failure.rank).status.state;
  if (state == State::running) state = State::ended;
  rank_report_due_ = true;
  raise(fault_of(failure));
  changed_.wait_for(lock, 5 * longest_fault_delay, [&] { return fault_.has_value(); });
  failure_->message += rank_report_;
  return true;
}

std::optional<Failure> StoreServer::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::optional<Failure> StoreServer::frozen() const {
  const std::lock_guard lock(mutex_);
  return frozen_;
}

bool StoreServer::in_use() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.connections > 0; });
}

void StoreServer::wait_for_ranks(Seconds timeout) {
  const auto gone = [](const Rank& rank) { return rank.status.lost(); };
  std::unique_lock lock(mutex_);
  std::optional<Stopwatch> since_fault;
  int64_t progress = progress_;
  for (Stopwatch wait; !std::ranges::all_of(ranks_, gone); changed_.wait_for(lock, heartbeat_period)) {
    if (std::exchange(progress, progress_) != progress_) wait = {};
    if (fault_ && !since_fault) since_fault.emplace();
    if (since_fault ? since_fault->elapsed() > last_call : wait.elapsed() > timeout) return;
  }
}

void StoreServer::serve(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { doorbell_.ring(); });
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    std::vector<pollfd> events{doorbell_.event()};
    for (const Client& client : clients_) events.push_back(client.connection.event());
    for (const pollfd& event : acceptor_.events()) events.push_back(event);
    lock.unlock();
    wait_for_events(events, heartbeat_period);
    lock.lock();

    auto event = events.begin() + 1;
    for (Client& client : clients_) {
      if ((event++)->revents != 0) read(client);
    }
    for (Connection& connection : acceptor_.admit()) clients_.push_back({std::move(connection)});
    watch();
    settle_fault();
    changed_.notify_all();
  }
}

void StoreServer::read(Client& client) {
  client.connection.transfer();
  if (client.rank >= 0) client.silence = {};
  try {
    while (auto message = client.connection.receive()) {
      client.rank < 0 ? admit(client, *message) : handle(client, std::move(*message));
    }
  } catch (const std::exception& error) {
    if (client.rank >= 0) raise(fmt::format("the store refused a request of rank {}: {}", client.rank, error.what()));
    client.connection.close();
  }
}

void StoreServer::admit(Client& client, const StoreMessage& hello) {
  const int64_t rank = hello.numbers.at(0);
  require<CommError>(hello.type == Topic::hello && hello.numbers.at(1) == size() && 0 <= rank && rank < size(),
                     "not a rank of this job");
  require<CommError>(supervised_ || ranks_[rank].status.state == State::absent, "this rank has been here");
  ranks_[rank].status = {.state = State::running, .host = hello.texts.at(0)};
  client.rank = static_cast<int>(rank);
  client.silence = {};
  ++ranks_[rank].connections;
  ranks_[rank].disconnected.reset();
  for (int other = 0; other < size(); ++other) {
    if (ranks_[other].left) client.connection.send({Topic::left, {other}});
  }
  if (fault_) client.connection.send({Topic::fault, {}, {*fault_}});
  choose_reporter();
  if (!supervised_) client.connection.send({Topic::pulse, {reporter_}});
  client.connection.send({Topic::welcome, {supervised_}, {host_name()}});
}

void StoreServer::handle(Client& client, StoreMessage message) {
  switch (message.type) {
    case Topic::heartbeat:
      client.timeout = from_milliseconds(message.numbers.at(0));
      note(client.rank, {message.texts.at(0), message.texts.at(1)});
      share_progress(client, message.numbers.at(1));
      if (!supervised_) client.connection.send({Topic::pulse, {reporter_}});
      break;
    case Topic::gather:
      if (!fault_ && !pending_fault_) gather(client, std::move(message));
      break;
    case Topic::raise:
      raise(message.texts.at(0));
      break;
    case Topic::overdue:
      diagnose_timeout(client.rank, from_milliseconds(message.numbers.at(0)), message.texts.at(0));
      break;
    case Topic::report: {
      // Without a launcher to print it, it is only a fault, and the next rank to fail does.
      const bool printable = supervised_ || message.numbers.at(1) != 0;
      if (!printable) publish(message.texts.at(0));
      const auto status = static_cast<int>(message.numbers.at(0));
      const bool first = printable && record({client.rank, status, message.texts.at(0), message.numbers.at(1) != 0});
      client.connection.send({Topic::reported, {first}});
      break;
    }
    case Topic::sign_off:
      sign_off(client.rank, message);
      break;
    case Topic::goodbye:
      client.said_goodbye = true;
      break;
    default:
      fail<CommError>("unknown message");
  }
}

void StoreServer::note(int rank, Activity activity) {
  Activity& known = ranks_[rank].status.activity;
  if (pending_fault_ && activity.waiting != known.waiting) pending_fault_->calm = {};
  known = std::move(activity);
}

// A rank may wait for one that waits in turn, so the progress of any rank counts for all.
void StoreServer::share_progress(Client& client, int64_t count) {
  if (std::exchange(client.progress, count) != count) ++progress_;
  if (std::exchange(client.heard_progress, progress_) != progress_) client.connection.send({Topic::progressed});
}

void StoreServer::gather(Client& client, StoreMessage message) {
  Rendezvous::Key key{message.texts.at(0)};
  for (const int64_t member : message.numbers) {
    require<CommError>(0 <= member && member < size(), "there is no rank {}", member);
    key.members.push_back(static_cast<int>(member));
  }
  client.gathering = true;
  if (auto values = rendezvous_.join(client.rank, key, std::move(message.texts.at(1)))) {
    const StoreMessage answer{Topic::gathered, {}, std::move(*values)};
    for (Client& member : clients_) {
      if (!member.gathering || rendezvous_.place_of(member.rank) != nullptr) continue;
      member.gathering = false;
      member.connection.send(answer);
    }
  } else if (const std::optional<int> other = rendezvous_.deadlocked_with(client.rank)) {
    const std::string& theirs = rendezvous_.place_of(*other)->purpose;
    raise(fmt::format("ranks made different calls: rank {} is in {}, but rank {} is in {}{}", client.rank, key.purpose,
                      *other, theirs, theirs == key.purpose ? " with other members" : ""));
  } else {
    check_awaited(client.rank);
  }
}

void StoreServer::sign_off(int rank, const StoreMessage& message) {
  std::map<int64_t, int64_t> calls;
  for (size_t index = 0; index < message.numbers.size(); index += 2) {
    calls[message.numbers[index]] = message.numbers.at(index + 1);
  }
  for (Client& client : clients_) {
    if (client.rank < 0 || !calls.contains(client.rank)) continue;
    client.connection.send({Topic::signed_off, {rank, calls[client.rank]}, {message.texts.at(0)}});
  }
}

// The rank that a wait is for may itself be waiting, so a silent one is the likelier cause.
void StoreServer::diagnose_timeout(int rank, Seconds timeout, std::string cause) {
  const Seconds suspicious = std::max(timeout / 2, 4 * heartbeat_period);
  for (Client& client : clients_) {
    if (client.rank >= 0 && client.silence.elapsed() > suspicious) freeze(client);
  }
  rank_report_due_ = true;
  const char* separator = " for ";
  for (const int other : rendezvous_.awaited_by(rank)) {
    cause += fmt::format("{}rank {}", std::exchange(separator, ", "), other);
  }
  raise(cause + ": raise the timeout if the job is only slow");
}

void StoreServer::watch() {
  for (Client& client : clients_) {
    const Seconds silence = client.silence.elapsed();
    if (client.rank < 0) {
      if (silence > hello_timeout) client.connection.close();
    } else if (!client.connection.open()) {
      Rank& rank = ranks_[client.rank];
      if (--rank.connections > 0) continue;
      rank.status.state = State::ended;
      if (!(supervised_ && client.said_goodbye)) rank.disconnected.emplace();
      choose_reporter();
    } else if (silence > std::max(client.timeout, tolerated_silence)) {
      freeze(client);
    }
  }
  clients_.remove_if([](const Client& client) { return !client.connection.open(); });
  for (int rank = 0; rank < size(); ++rank) {
    if (ranks_[rank].disconnected && ranks_[rank].disconnected->elapsed() > leave_delay) leave(rank);
  }
}

void StoreServer::freeze(Client& client) {
  if (ranks_[client.rank].left) return;
  ranks_[client.rank].status.state = State::silent;
  if (frozen_) return;
  const std::string message = fmt::format("rank {} is frozen: it has sent no heartbeat for {:.1f} s", client.rank,
                                          client.silence.elapsed().count());
  frozen_ = Failure{.rank = client.rank, .message = message, .printed_by_rank = false};
  raise(message);
}

void StoreServer::leave(int rank) {
  if (std::exchange(ranks_[rank].left, true)) return;
  broadcast({Topic::left, {rank}});
  for (int other = 0; other < size(); ++other) check_awaited(other);
}

void StoreServer::check_awaited(int rank) {
  for (const int other : rendezvous_.awaited_by(rank)) {
    if (!ranks_[other].left) continue;
    raise(fmt::format("rank {} has ended, but rank {} needs it for {}", other, rank,
                      rendezvous_.place_of(rank)->purpose));
  }
}

bool StoreServer::record(const Failure& failure) {
  if (failure_) return false;
  failure_ = failure;
  choose_reporter();
  publish(fault_of(failure));
  return true;
}

void StoreServer::raise(const std::string& cause) {
  if (!fault_ && !pending_fault_) pending_fault_ = {cause};
}

void StoreServer::settle_fault() {
  if (!pending_fault_) return;
  const bool patient = pending_fault_->duration.elapsed() < longest_fault_delay;
  if (patient && pending_fault_->calm.elapsed() < news_time) return;
  const std::vector<RankStatus> all = statuses();
  const auto busy = [](const RankStatus& rank) { return rank.state == State::running && !rank.waits(); };
  if (rank_report_due_ || std::ranges::any_of(all, &RankStatus::lost)) {
    if (patient && std::ranges::any_of(all, busy)) return;
    rank_report_ = describe_ranks(all);
  }
  publish(pending_fault_->cause + rank_report_);
}

std::vector<RankStatus> StoreServer::statuses() const {
  std::vector<RankStatus> all;
  for (int rank = 0; rank < size(); ++rank) all.emplace_back(ranks_[rank].status).rank = rank;
  return all;
}

// If rank 0's whole machine fails, only a rank on another is left to say so.
void StoreServer::choose_reporter() {
  if (supervised_) return;
  int reporter = 0;
  for (int rank = size() - 1; rank > 0; --rank) {
    const auto remote = [&](int other) { return other != 0 && ranks_[other].status.host != ranks_[0].status.host; };
    if (ranks_[rank].status.state == State::running && (remote(rank) || !remote(reporter))) reporter = rank;
  }
  if (failure_) reporter = failure_->rank;
  if (std::exchange(reporter_, reporter) != reporter) broadcast({Topic::pulse, {reporter}});
}

void StoreServer::publish(const std::string& fault) {
  if (fault_) return;
  fault_ = fault;
  pending_fault_.reset();
  broadcast({Topic::fault, {}, {fault}});
}

void StoreServer::broadcast(const StoreMessage& message) {
  for (Client& client : clients_) {
    if (client.rank >= 0) client.connection.send(message);
  }
}

}  // namespace braid
