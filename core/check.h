#pragma once

#include <utility>

#include <fmt/core.h>

#include <braid/core/error.h>

namespace braid {

/// Throws `E` with a formatted message.
template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws `E` unless `condition` holds. Stays on in release builds.
template <class E = Bug, class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<E>(message, std::forward<Args>(args)...);
}

}  // namespace braid
