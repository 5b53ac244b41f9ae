#pragma once

#include <string>

namespace braid::cli {

/// `argument`, unless it is no file and names a configuration that comes with the program, such as "quickstart".
std::string find_config(const std::string& argument);
/// The same for a cluster, such as "h100".
std::string find_cluster(const std::string& argument);

/// Prints the names of those configurations, or of all keys, one a line.
int list_ready_configs();
int list_keys();

}  // namespace braid::cli
