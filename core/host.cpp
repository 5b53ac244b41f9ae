#include <braid/core/host.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <sched.h>
#include <unistd.h>

namespace braid {
namespace {

namespace fs = std::filesystem;

/// The number after `key` at the start of a line, or the file's first word if there is no key.
std::optional<int64_t> number_in(const fs::path& file, std::string_view key = {}) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    int64_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) return number;
  }
  return std::nullopt;
}

/// Empty without cgroup v2.
fs::path own_control_group() {
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("0::")) return line.substr(3);
  }
  return {};
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)));  // more than a cpu_set_t holds
}

std::optional<int64_t> available_memory() {
  const std::optional<int64_t> kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  if (!kibibytes) return std::nullopt;
  int64_t bytes = 1024 * (*kibibytes + number_in("/proc/meminfo", "SwapFree:").value_or(0));
  for (fs::path group = own_control_group();; group = group.parent_path()) {
    const fs::path folder = "/sys/fs/cgroup" / group.relative_path();
    if (const auto limit = number_in(folder / "memory.max")) {  // the page cache counts too, but gives way
      bytes = std::min(bytes, *limit - number_in(folder / "memory.stat", "anon ").value_or(0));
    }
    if (!group.has_relative_path()) return bytes;
  }
}

}  // namespace braid
