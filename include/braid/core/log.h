#pragma once

#include <functional>
#include <string_view>

namespace braid {

/// Takes one line for the user, without its newline. The library itself never prints.
using Log = std::function<void(std::string_view line)>;

}  // namespace braid
