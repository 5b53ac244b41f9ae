#include "comm/store/handshake.h"

#include <algorithm>
#include <cerrno>
#include <thread>

#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

#include "comm/store/secret.h"
#include "core/check.h"

namespace braid {
namespace {

using Type = StoreMessage::Type;

constexpr int64_t protocol_version = 3;
// What a peer may send, how long it may take, and how many may wait. A peer that is pushed out comes again.
constexpr uint64_t handshake_bytes = 256;
constexpr Seconds handshake_timeout{10};
constexpr size_t most_pending = 256;
constexpr Seconds retry_period{0.1};

Secret secret_for(const StoreAddress& address) {
  require<CommError>(sodium_init() >= 0, "cannot start libsodium");
  return address.is_local() ? Secret{} : job_secret();
}

std::string random_number() {
  std::string bytes(32, '\0');
  randombytes_buf(bytes.data(), bytes.size());
  return bytes;
}

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// What both sides know once the peer has responded.
struct Transcript {
  std::string_view secret, job, challenge, response;

  std::string proof(std::string_view side) const {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, bytes_of(secret), secret.size());
    for (const std::string_view part : {side, challenge, response, job}) {
      const std::string counted = fmt::format("{}:{}", part.size(), part);
      crypto_auth_hmacsha256_update(&state, bytes_of(counted), counted.size());
    }
    std::string code(crypto_auth_hmacsha256_BYTES, '\0');
    crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(code.data()));
    return code;
  }

  bool proves(std::string_view side, std::string_view offered) const {
    const std::string expected = proof(side);
    return offered.size() == expected.size() && sodium_memcmp(offered.data(), expected.data(), expected.size()) == 0;
  }

  std::string key(std::string_view sender) const { return proof(fmt::format("key of the {}", sender)); }
};

Connection authenticate_once(const StoreAddress& address, const Secret& secret, Seconds timeout) {
  Stopwatch wait;
  Connection connection(connect_to(address, timeout));
  if (address.is_local()) {
    const uid_t user = peer_credentials(connection.socket()).uid;
    require<AuthenticationError>(user == geteuid(), "{} belongs to another user (uid {})", address.endpoint(), user);
  }
  const auto next = [&](Type type) {
    std::optional<StoreMessage> message;
    while (!(message = connection.receive(handshake_bytes))) {
      require<CommError>(connection.open() && wait.elapsed() < timeout, "{} does not answer", address.endpoint());
      pollfd event = connection.event();
      wait_for_events({&event, 1}, retry_period);
      connection.transfer();
    }
    require<CommError>(
        message->type == type && message->numbers == std::vector{protocol_version} && message->texts.size() == 1,
        "what listens at {} is not this version of Braid", address.endpoint());
    return message->texts[0];
  };

  const std::string challenge = next(Type::challenge);
  const std::string response = random_number();
  const Transcript exchange{secret.value, address.job, challenge, response};
  connection.send({Type::response, {}, {response, exchange.proof("peer")}});
  require<AuthenticationError>(exchange.proves("server", next(Type::verdict)), "{} serves another job{}",
                               address.endpoint(),
                               address.is_local() ? "" : ", or has another secret. " + secret.advice);
  connection.encrypt(exchange.key("peer"), exchange.key("server"));
  return connection;
}

}  // namespace

Acceptor::Acceptor(Listener listener) : listener_(std::move(listener)), secret_(secret_for(address()).value) {}

std::vector<pollfd> Acceptor::events() const {
  std::vector<pollfd> events{{accepting_ ? listener_.socket.get() : -1, POLLIN, 0}};
  for (const PendingPeer& peer : pending_) events.push_back(peer.connection.event());
  return events;
}

std::vector<Connection> Acceptor::admit() {
  std::vector<Connection> admitted;
  pending_.remove_if([&](PendingPeer& peer) {
    if (!verify(peer)) return !peer.connection.open() || peer.wait.elapsed() > handshake_timeout;
    admitted.push_back(std::move(peer.connection));
    return true;
  });
  accept_connections();
  return admitted;
}

// Only some in a round, so that each has several rounds to respond in before a crowd pushes it out.
void Acceptor::accept_connections() {
  for (size_t count = 0; count < most_pending / 16; ++count) {
    const int socket = accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    accepting_ = socket >= 0 || errno == EAGAIN;
    if (socket < 0) return;
    Connection connection(Descriptor(socket, "accept a connection"));
    if (address().is_local() && peer_credentials(connection.socket()).uid != geteuid()) continue;
    if (pending_.size() == most_pending) pending_.pop_front();
    pending_.push_back({std::move(connection), random_number()});
    pending_.back().connection.send({Type::challenge, {protocol_version}, {pending_.back().challenge}});
  }
}

// True if the peer has proved itself. One that has failed to is closed.
bool Acceptor::verify(PendingPeer& peer) const {
  Connection& connection = peer.connection;
  connection.transfer();
  try {
    const std::optional<StoreMessage> message = connection.receive(handshake_bytes);
    if (!message) return false;
    require<CommError>(message->type == Type::response && message->texts.size() == 2, "this is no response");
    const Transcript exchange{secret_, address().job, peer.challenge, message->texts[0]};
    const bool proved = exchange.proves("peer", message->texts[1]);
    connection.send({Type::verdict, {protocol_version}, {proved ? exchange.proof("server") : ""}});
    if (proved) {
      connection.encrypt(exchange.key("server"), exchange.key("peer"));
      return true;
    }
  } catch (const CommError&) {  // NOLINT(bugprone-empty-catch): a stranger is dropped, and the job goes on
  }
  connection.close();
  return false;
}

Connection connect_authenticated(const StoreAddress& address, Seconds timeout) {
  const Secret secret = secret_for(address);
  // An attempt is charged at most its own limit, so that the time for which this process is suspended hardly counts.
  for (Seconds left = timeout;; left -= retry_period) {
    const auto start = std::chrono::steady_clock::now();
    const Seconds limit = std::clamp(left, retry_period, handshake_timeout);
    try {
      return authenticate_once(address, secret, limit);
    } catch (const AuthenticationError&) {
      throw;
    } catch (const CommError&) {
      left -= std::min<Seconds>(std::chrono::steady_clock::now() - start, limit);
      if (left <= retry_period) throw;
    }
    std::this_thread::sleep_for(retry_period);
  }
}

}  // namespace braid
