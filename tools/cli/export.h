#pragma once

#include <string>

namespace braid::cli {

/// `braid export`. An empty `dtype` leaves the choice to export_model().
int export_run(const std::string& run, const std::string& out, const std::string& dtype);

}  // namespace braid::cli
