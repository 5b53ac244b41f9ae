#include "braid/comm/store/server.h"

#include <algorithm>

#include "braid/core/check.h"

namespace braid {
namespace {

using Type = Message::Type;

// How long a peer that has passed the gate may take to say which rank it is.
constexpr Seconds hello_timeout{60};
// How long after its connection a rank counts as gone. A launcher knows sooner, and knows how it ended.
constexpr Seconds leave_delay{0.5};
// Shorter silences happen on a busy machine, so they fail no job, however small its timeout.
constexpr Seconds tolerated_silence{2};

Seconds from_milliseconds(int64_t count) { return Seconds(static_cast<double>(count) / 1e3); }

}  // namespace

StoreServer::StoreServer(Listener listener, int size, bool supervised)
    : gate_(std::move(listener)),
      supervised_(supervised),
      ranks_(size),
      rendezvous_(size),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

void StoreServer::mark_left(int rank) {
  const std::lock_guard lock(mutex_);
  leave(rank);
}

bool StoreServer::claim(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  return record(failure);
}

std::optional<Failure> StoreServer::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

std::optional<Failure> StoreServer::frozen() const {
  const std::lock_guard lock(mutex_);
  return frozen_;
}

void StoreServer::serve(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { doorbell_.ring(); });
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    std::vector<pollfd> events{doorbell_.event()};
    for (const Client& client : clients_) events.push_back(client.connection.event());
    for (const pollfd& event : gate_.events()) events.push_back(event);
    lock.unlock();
    wait_for_events(events, heartbeat_period);
    lock.lock();

    auto event = events.begin() + 1;
    for (Client& client : clients_) {
      if ((event++)->revents != 0) read(client);
    }
    for (Connection& connection : gate_.admit()) clients_.push_back({std::move(connection)});
    watch();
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

void StoreServer::admit(Client& client, const Message& hello) {
  const int64_t rank = hello.numbers.at(0);
  require<CommError>(hello.type == Type::hello && hello.numbers.at(1) == size() && 0 <= rank && rank < size(),
                     "not a rank of this job");
  client.rank = static_cast<int>(rank);
  client.silence = {};
  ++ranks_[rank].connections;
  ranks_[rank].disconnected.reset();
  for (int other = 0; other < size(); ++other) {
    if (ranks_[other].left) client.connection.send({Type::left, {other}});
  }
  if (fault_) client.connection.send({Type::fault, {}, {*fault_}});
  client.connection.send({Type::welcome});
}

void StoreServer::handle(Client& client, Message message) {
  switch (message.type) {
    case Type::heartbeat:
      client.timeout = from_milliseconds(message.numbers.at(0));
      break;
    case Type::gather:
      if (!fault_) gather(client, std::move(message));
      break;
    case Type::raise:
      raise(message.texts.at(0));
      break;
    case Type::overdue:
      diagnose_timeout(client.rank, from_milliseconds(message.numbers.at(0)), message.texts.at(0));
      break;
    case Type::report: {
      const auto status = static_cast<int>(message.numbers.at(0));
      const bool first = record({client.rank, status, message.texts.at(0), message.numbers.at(1) != 0});
      client.connection.send({Type::reported, {first}});
      break;
    }
    case Type::sign_off:
      sign_off(client.rank, message);
      break;
    case Type::goodbye:
      client.said_goodbye = true;
      break;
    default:
      fail<CommError>("unknown message");
  }
}

void StoreServer::gather(Client& client, Message message) {
  Rendezvous::Key key{message.texts.at(0)};
  for (const int64_t member : message.numbers) {
    require<CommError>(0 <= member && member < size(), "there is no rank {}", member);
    key.members.push_back(static_cast<int>(member));
  }
  client.gathering = true;
  if (auto values = rendezvous_.join(client.rank, key, std::move(message.texts.at(1)))) {
    const Message answer{Type::gathered, {}, std::move(*values)};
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

void StoreServer::sign_off(int rank, const Message& message) {
  std::map<int64_t, int64_t> calls;
  for (size_t index = 0; index < message.numbers.size(); index += 2) {
    calls[message.numbers[index]] = message.numbers.at(index + 1);
  }
  for (Client& client : clients_) {
    if (client.rank < 0 || !calls.contains(client.rank)) continue;
    client.connection.send({Type::signed_off, {rank, calls[client.rank]}, {message.texts.at(0)}});
  }
}

// The rank that a wait is for may itself be waiting, so a silent one is the likelier cause.
void StoreServer::diagnose_timeout(int rank, Seconds timeout, std::string cause) {
  const Seconds suspicious = std::max(timeout / 2, 4 * heartbeat_period);
  for (Client& client : clients_) {
    if (client.rank >= 0 && client.silence.elapsed() > suspicious) freeze(client);
  }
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
      if (--rank.connections == 0 && !(supervised_ && client.said_goodbye)) rank.disconnected.emplace();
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
  if (frozen_ || ranks_[client.rank].left) return;
  const std::string message = fmt::format("rank {} is frozen: it has sent no heartbeat for {:.1f} s", client.rank,
                                          client.silence.elapsed().count());
  frozen_ = Failure{.rank = client.rank, .message = message, .printed_by_rank = false};
  raise(message);
}

void StoreServer::leave(int rank) {
  if (std::exchange(ranks_[rank].left, true)) return;
  broadcast({Type::left, {rank}});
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
  raise(fmt::format("rank {} failed: {}", failure.rank, failure.message));
  return true;
}

void StoreServer::raise(const std::string& fault) {
  if (fault_) return;
  fault_ = fault;
  broadcast({Type::fault, {}, {fault}});
}

void StoreServer::broadcast(const Message& message) {
  for (Client& client : clients_) {
    if (client.rank >= 0) client.connection.send(message);
  }
}

}  // namespace braid
