#pragma once

#include <string>
#include <string_view>

#include "braid/comm/descriptor.h"

namespace braid {

/// The variable in which a launcher passes a StoreAddress to its ranks.
inline constexpr const char* store_variable = "BRAID_STORE";

struct StoreAddress {
  std::string host;
  int port = 0;
  std::string job;  ///< Random, so that a process cannot join another job that has come to use the same port.

  /// "host:port/job".
  std::string text() const;
  static StoreAddress parse(std::string_view text);
};

/// A listening socket. Clients may connect before anything serves it.
struct Listener {
  Descriptor socket;
  StoreAddress address;

  /// On a free port.
  static Listener on_loopback();
};

/// Returns a socket that never blocks.
Descriptor connect_to(const StoreAddress& address, Seconds timeout);

}  // namespace braid
