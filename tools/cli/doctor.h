#pragma once

#include <string>

namespace braid::cli {

/// `braid doctor`: runs as one rank of a launcher's job, or starts the ranks itself. Unless `cluster_file` is
/// empty, it then describes the machines there. Returns the exit status.
int doctor(bool quick, const std::string& cluster_file);

}  // namespace braid::cli
