#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <sys/socket.h>

#include <braid/comm/world.h>
#include <braid/core/host.h>
#include "comm/descriptor.h"

namespace braid {

/// The variable in which a launcher passes a StoreAddress to its ranks.
inline constexpr const char* store_variable = "BRAID_STORE";

struct StoreAddress {
  /// A name, an IPv4 or IPv6 address without brackets, or "@name" for an abstract Unix socket, which has no port.
  std::string host;
  int port = 0;
  std::string job;  ///< Keeps a process from joining another job that has come to use the same port.

  /// Whether it is a Unix socket, which only this machine reaches.
  bool is_local() const { return host.starts_with('@'); }
  /// "host:port", "@name", or "[host]:port" for IPv6.
  std::string endpoint() const;
  /// "endpoint/job".
  std::string text() const;
  static StoreAddress parse(std::string_view text);
};

std::string random_id();

/// A listening socket. Clients may connect before anything serves it.
struct Listener {
  Descriptor socket;
  StoreAddress address;

  /// A Unix socket with a random name, for a job with a random id.
  static Listener local();
  /// Listens on the host's address, and on a free port if that is 0. A name other than `localhost` gets all
  /// interfaces, since other machines may resolve it differently: Debian gives its own name a loopback address.
  static Listener at(const StoreAddress& address);
  /// The same, or nothing if the host is another machine or the port is taken.
  static std::optional<Listener> try_at(const StoreAddress& address);
};

/// Tries each of the host's addresses once. Returns a socket that never blocks.
Descriptor connect_to(const StoreAddress& address, Seconds timeout);

/// The process at the other end of a Unix socket and its user, on the kernel's word.
ucred peer_credentials(const Descriptor& socket);

/// The numeric address of this end of a socket, and of the other. A Unix socket counts as loopback.
std::string local_address(const Descriptor& socket);
std::string peer_address(const Descriptor& socket);
bool is_loopback(std::string_view address);

/// Collective. The network interface on which this rank talks to the others: loopback in a job on one machine, and
/// otherwise the one that reaches the store. Empty if that cannot be told.
std::string job_interface(const World& world);

}  // namespace braid
