#pragma once

#include <map>
#include <string>

#include <braid/comm/world.h>

namespace braid::ucx {

/// UCX's options, by their names without the prefix UCX_.
using Settings = std::map<std::string, std::string>;

/// Collective. Braid's defaults for this job, each replaced by the user's variable where that is set.
Settings choose_settings(const World& world);

}  // namespace braid::ucx
