#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace braid::emulated {

/// A broken rule. An entry point returns the status, and the library's function for error texts gives the reason.
template <class Status>
struct Refusal {
  Status status{};
  std::string reason;
};

template <class Status, class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> reason, Args&&... args) {
  throw Refusal<Status>{status, fmt::format(reason, std::forward<Args>(args)...)};
}

template <class Status, class... Args>
void demand(bool condition, Status status, fmt::format_string<Args...> reason, Args&&... args) {
  if (!condition) refuse(status, reason, std::forward<Args>(args)...);
}

inline bool aligned(const void* address, uint64_t bytes) { return reinterpret_cast<uintptr_t>(address) % bytes == 0; }

inline bool overlap(const void* first, uint64_t first_bytes, const void* second, uint64_t second_bytes) {
  const auto a = reinterpret_cast<uintptr_t>(first);
  const auto b = reinterpret_cast<uintptr_t>(second);
  return a < b + second_bytes && b < a + first_bytes;
}

}  // namespace braid::emulated
