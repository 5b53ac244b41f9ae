#include "braid/comm/store/socket.h"

#include <cerrno>
#include <charconv>
#include <memory>
#include <random>

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "braid/core/check.h"

namespace braid {
namespace {

Descriptor open_socket() { return {socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a socket"}; }

}  // namespace

std::string StoreAddress::text() const { return fmt::format("{}:{}/{}", host, port, job); }

StoreAddress StoreAddress::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const size_t colon = text.rfind(':', slash);
  if (slash != text.npos && colon != text.npos && colon > 0) {
    uint16_t port = 0;
    const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + slash, port);
    if (error == std::errc() && end == text.data() + slash) {
      return {std::string(text.substr(0, colon)), port, std::string(text.substr(slash + 1))};
    }
  }
  fail<ConfigError>("{} is '{}', not host:port/job: leave it to braidrun to set", store_variable, text);
}

Listener Listener::on_loopback() {
  Descriptor socket = open_socket();
  sockaddr_in local{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof local;
  check_system(bind(socket.get(), reinterpret_cast<sockaddr*>(&local), length), "bind a port on 127.0.0.1");
  check_system(listen(socket.get(), SOMAXCONN), "listen on 127.0.0.1");
  check_system(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &length), "read a socket's port");
  std::random_device random;
  return {std::move(socket), {"127.0.0.1", ntohs(local.sin_port), fmt::format("{:08x}{:08x}", random(), random())}};
}

Descriptor connect_to(const StoreAddress& address, Seconds timeout) {
  const std::string action = fmt::format("reach the job's store at {}:{}", address.host, address.port);
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int lookup = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (lookup != 0) fail<CommError>("cannot {}: {}", action, gai_strerror(lookup));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  Descriptor socket = open_socket();
  if (connect(socket.get(), found->ai_addr, found->ai_addrlen) < 0 && errno != EINPROGRESS) check_system(-1, action);
  pollfd writable{socket.get(), POLLOUT, 0};
  for (Stopwatch wait; writable.revents == 0 && wait.elapsed() < timeout;) wait_for_events({&writable, 1}, Seconds(1));
  int error = ETIMEDOUT;
  socklen_t length = sizeof error;
  if (writable.revents != 0) getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  errno = error;
  check_system(-error, action);
  return socket;
}

}  // namespace braid
