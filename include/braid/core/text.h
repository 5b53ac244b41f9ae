#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braid {

/// Such as "512 B" or "1.5 GiB".
std::string format_bytes(std::int64_t bytes);

/// Such as "950", "12.3k" or "1.54B".
std::string format_count(double count);

/// Such as "1 sample" or "12 samples", for a noun whose plural adds an s.
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace braid
