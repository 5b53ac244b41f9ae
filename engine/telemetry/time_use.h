#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace braid {

/// What a rank's compute stream spends a step on. All but the first are waits.
enum class TimeUse : std::uint8_t {
  compute,
  data,      ///< For a collective among replicas.
  tensor,    ///< For one within the tensor group.
  pipeline,  ///< For a call between stages that all of its ranks have begun.
  offload,   ///< For a copy to or from the host or the disk.
  bubble,    ///< For another stage to get to such a call.
};

inline constexpr std::array<std::string_view, 6> time_use_names{"compute",  "data",    "tensor",
                                                                "pipeline", "offload", "bubble"};

/// Seconds, by TimeUse.
using TimeSplit = std::array<double, time_use_names.size()>;

}  // namespace braid
