#pragma once

#include <filesystem>
#include <vector>

#include <braid/core/log.h>

namespace braid {

/// Writes one HTML page about these runs, which may still be going on. It has no script and refers to no other file.
///
/// Without `out`, that is report.html: in the run's folder, or for several runs in the working folder. An earlier
/// report is replaced, and nothing else. `log` hears of stragglers and of damage. Returns the page's path. Throws a
/// ConfigError or a DataError.
std::filesystem::path write_report(const std::vector<std::filesystem::path>& runs, std::filesystem::path out = {},
                                   const Log& log = {});

}  // namespace braid
