#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace braid {

std::string host_name();

/// The cores that this process may run on.
int usable_cores();

/// What this process could still take of the machine's memory and swap, within the limits of its control groups.
std::optional<std::int64_t> available_memory();

}  // namespace braid
