#pragma once

#include <cstdint>
#include <string>

namespace braid {

/// Such as "512 B" or "1.5 GiB".
std::string format_bytes(std::int64_t bytes);

/// Such as "950", "12.3k" or "1.54B".
std::string format_count(double count);

}  // namespace braid
