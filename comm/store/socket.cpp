#include "comm/store/socket.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstring>
#include <random>
#include <vector>

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "comm/store/store.h"
#include "core/check.h"

namespace braid {
namespace {

/// An address of any family.
struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  /// It lies at the same place for IPv4 and IPv6.
  int port() const {
    return storage.ss_family == AF_UNIX ? 0 : ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
  }

  std::string host() {
    if (storage.ss_family == AF_UNIX) return "127.0.0.1";
    std::array<char, NI_MAXHOST> buffer{};
    getnameinfo(get(), length, buffer.data(), buffer.size(), nullptr, 0, NI_NUMERICHOST);
    std::string_view text = buffer.data();
    if (constexpr std::string_view mapped = "::ffff:"; text.starts_with(mapped) && text.find('.') != text.npos) {
      text.remove_prefix(mapped.size());
    }
    return std::string(text);
  }
};

SocketAddress abstract_address(std::string_view name) {
  sockaddr_un local{.sun_family = AF_UNIX};
  const size_t length = name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
  SocketAddress address{.length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)};
  std::memcpy(&address.storage, &local, sizeof local);
  return address;
}

std::vector<SocketAddress> resolve(const std::string& host, int port, int flags = 0) {
  if (host.starts_with('@')) return {abstract_address(host.substr(1))};
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | flags, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error != 0 && (flags & AI_NUMERICHOST) != 0) return {};
  if (error != 0) fail<CommError>("cannot look up the host '{}': {}", host, gai_strerror(error));
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = addresses.emplace_back(SocketAddress{.length = entry->ai_addrlen});
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
  }
  freeaddrinfo(found);
  return addresses;
}

// Returns errno, or 0. A family that the kernel lacks is an error like any other, since another may work.
int open_socket(const SocketAddress& address, Descriptor& result) {
  const int number = socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (number < 0) return errno;
  result = Descriptor(number, "open a socket");
  return 0;
}

// Takes the first address that this machine has. Returns errno, or 0.
int listen_on_first(std::vector<SocketAddress> addresses, Descriptor& socket) {
  int error = EADDRNOTAVAIL;
  for (SocketAddress& address : addresses) {
    if (open_socket(address, socket) != 0) continue;
    const int on = 1;
    const int off = 0;
    setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);  // a restart need not wait for TIME_WAIT
    setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    error = bind(socket.get(), address.get(), address.length) == 0 && listen(socket.get(), SOMAXCONN) == 0 ? 0 : errno;
    if (error != EADDRNOTAVAIL) break;
  }
  return error;
}

int listen_at(Listener& listener) {
  auto& [host, port, job] = listener.address;
  require<ConfigError>(0 <= port && port <= UINT16_MAX, "there is no port {}", port);
  const bool everywhere = host != "localhost" && resolve(host, 0, AI_NUMERICHOST).empty();
  int error = listen_on_first(resolve(host, everywhere ? 0 : port), listener.socket);
  if (error == 0 && everywhere) {  // so far, that has only shown that the name is this machine's
    error = listen_on_first({resolve("::", port).front(), resolve("0.0.0.0", port).front()}, listener.socket);
  }
  if (error != 0) return error;
  SocketAddress bound;
  check_system(getsockname(listener.socket.get(), bound.get(), &bound.length), "read a socket's port");
  port = bound.port();
  return 0;
}

void check_listening(int error, const StoreAddress& address) {
  require<CommError>(error == 0, "cannot listen on {}: {}", address.endpoint(),
                     error == EADDRNOTAVAIL ? "that is not this machine" : std::generic_category().message(error));
}

int connect_within(SocketAddress address, Seconds timeout, Descriptor& socket) {
  if (const int error = open_socket(address, socket)) return error;
  if (connect(socket.get(), address.get(), address.length) < 0 && errno != EINPROGRESS) return errno;
  pollfd writable{socket.get(), POLLOUT, 0};
  for (Stopwatch wait; writable.revents == 0 && wait.elapsed() < timeout;) {
    wait_for_events({&writable, 1}, Seconds(0.1));
  }
  int error = ETIMEDOUT;
  socklen_t length = sizeof error;
  if (writable.revents != 0) getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  return error;
}

constexpr const char* loopback = "lo";

/// The name of this machine's network interface that has this numeric address, or an empty text.
std::string interface_with(std::string_view address) {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return "";
  std::string name;
  for (const ifaddrs* entry = interfaces; entry != nullptr && name.empty(); entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    SocketAddress own{.length = static_cast<socklen_t>(family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))};
    std::memcpy(&own.storage, entry->ifa_addr, own.length);
    if (own.host() == address) name = entry->ifa_name;
  }
  freeifaddrs(interfaces);
  return name;
}

}  // namespace

std::string StoreAddress::endpoint() const {
  if (is_local()) return host;
  return host.find(':') == host.npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::string StoreAddress::text() const { return fmt::format("{}/{}", endpoint(), job); }

StoreAddress StoreAddress::parse(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash != text.npos && text.starts_with('@')) {
    return {std::string(text.substr(0, slash)), 0, std::string(text.substr(slash + 1))};
  }
  const size_t colon = text.rfind(':', slash);
  if (slash != text.npos && colon != text.npos && colon > 0) {
    std::string_view host = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    uint16_t port = 0;
    const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + slash, port);
    if (error == std::errc() && end == text.data() + slash) {
      return {std::string(host), port, std::string(text.substr(slash + 1))};
    }
  }
  fail<ConfigError>("{} is '{}', not ADDRESS/JOB: leave it to braidrun to set", store_variable, text);
}

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

Listener Listener::local() { return at({"@braid-" + random_id(), 0, random_id()}); }

Listener Listener::at(const StoreAddress& address) {
  Listener listener{.address = address};
  check_listening(listen_at(listener), address);
  return listener;
}

std::optional<Listener> Listener::try_at(const StoreAddress& address) {
  Listener listener{.address = address};
  const int error = listen_at(listener);
  if (error == EADDRNOTAVAIL || error == EADDRINUSE) return std::nullopt;
  check_listening(error, address);
  return listener;
}

Descriptor connect_to(const StoreAddress& address, Seconds timeout) {
  const std::vector<SocketAddress> candidates = resolve(address.host, address.port);
  int error = 0;
  for (const SocketAddress& candidate : candidates) {
    Descriptor socket;
    error = connect_within(candidate, timeout / candidates.size(), socket);
    if (error == 0) return socket;
  }
  fail<CommError>("cannot reach {}: {}", address.endpoint(), std::generic_category().message(error));
}

ucred peer_credentials(const Descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  check_system(getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length), "identify a socket's peer");
  return peer;
}

std::string local_address(const Descriptor& socket) {
  SocketAddress address;
  return getsockname(socket.get(), address.get(), &address.length) == 0 ? address.host() : "";
}

std::string peer_address(const Descriptor& socket) {
  SocketAddress address;
  return getpeername(socket.get(), address.get(), &address.length) == 0 ? address.host() : "";
}

bool is_loopback(std::string_view address) { return address.starts_with("127.") || address == "::1"; }

std::string job_interface(const World& world) {
  if (world.local_size() == world.size()) return loopback;
  const auto [here, store] = world.store()->route();
  const std::vector<std::string> stores = world.all_gather("the choice of a network", store);
  if (!is_loopback(here)) return interface_with(here);
  // This is the store's own machine, so it has the address at which the others reach the store.
  for (const std::string& address : stores) {
    if (!is_loopback(address)) return interface_with(address);
  }
  return loopback;
}

}  // namespace braid
