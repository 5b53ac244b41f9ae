#include "braid/cli/ready_configs.h"

#include <filesystem>
#include <map>

#include "braid/cli/terminal.h"

namespace braid::cli {
namespace {

// By name. A program that was copied out of its tree has none.
std::map<std::string, std::filesystem::path> ready_configs(const char* folder = "") {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  std::map<std::string, fs::path> configs;
  for (const fs::path& file : fs::directory_iterator(prefix / "share/braid/configs" / folder, ignored)) {
    if (file.extension() == ".yaml") configs.emplace(file.stem(), file);
  }
  return configs;
}

std::string find_ready(const std::string& argument, const char* folder) {
  std::error_code ignored;
  if (std::filesystem::exists(argument, ignored) && !std::filesystem::is_directory(argument, ignored)) return argument;
  const auto configs = ready_configs(folder);
  const auto found = configs.find(argument);
  return found == configs.end() ? argument : found->second.string();
}

}  // namespace

std::string find_config(const std::string& argument) { return find_ready(argument, ""); }
std::string find_cluster(const std::string& argument) { return find_ready(argument, "clusters"); }

int list_ready_configs() {
  for (const auto& [name, file] : ready_configs()) print_line(name);
  return 0;
}

int list_keys() {
  for (const std::string_view key : config_keys()) print_line(key);
  return 0;
}

}  // namespace braid::cli
