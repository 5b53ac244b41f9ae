#include "comm/ucx/settings.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <sys/shm.h>

#include "comm/store/network.h"
#include "comm/ucx/collectives.h"

namespace braid::ucx {
namespace {

bool has_system_v_memory() {
  constexpr size_t needed_bytes = 16 << 20;
  const int segment = shmget(IPC_PRIVATE, needed_bytes, IPC_CREAT | 0600);
  if (segment >= 0) shmctl(segment, IPC_RMID, nullptr);
  return segment >= 0;
}

// Never cross-memory attach, which containers deny and which aborts the survivors when a peer dies. POSIX shared
// memory needs a large /dev/shm and leaks files there, so it is only the last resort of a job on one machine. TCP would
// open ports there that any user can reach.
std::string default_transports(const World& world) {
  const auto answers = world.all_gather("ucx::make_transport", has_system_v_memory() ? "yes" : "no");
  const bool shared_memory = std::ranges::count(answers, "no") == 0;
  if (world.local_size() < world.size()) return shared_memory ? "^cma,posix" : "^cma,posix,sysv";
  return shared_memory ? "sysv,self" : "posix,self";
}

bool allows_tcp(const std::string& transports) {
  const bool listed = transports.find("tcp") != std::string::npos;
  return transports == "all" || listed != transports.starts_with('^');
}

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Naming an interface hides all other devices from UCX, so this adds the active RDMA ports that can be relied on: those
// of the interface itself, and InfiniBand's, which need no route. Such as ",mlx5_0:1".
std::string rdma_ports(const std::string& interface) {
  namespace fs = std::filesystem;
  std::string names;
  std::error_code ignored;
  for (const fs::path& device : fs::directory_iterator("/sys/class/infiniband", ignored)) {
    if (!fs::exists("/dev/infiniband", ignored)) break;  // a container sees the host's devices, but cannot open them
    const bool own = fs::exists(device / "device/net" / interface, ignored);
    for (const fs::path& port : fs::directory_iterator(device / "ports", ignored)) {
      if (!first_line(port / "state").ends_with(" ACTIVE")) continue;
      if (own || first_line(port / "link_layer") == "InfiniBand") {
        names += "," + device.filename().string() + ":" + port.filename().string();
      }
    }
  }
  return names;
}

}  // namespace

Settings choose_settings(const World& world) {
  Settings settings;
  const auto choose = [&](const std::string& name, const std::string& fallback) {
    const char* value = std::getenv(("UCX_" + name).c_str());
    return settings[name] = value != nullptr ? value : fallback;
  };
  const std::string transports = choose("TLS", default_transports(world));
  if (const std::string interface = job_interface(world); !interface.empty() && allows_tcp(transports)) {
    choose("NET_DEVICES", world.local_size() == world.size() ? interface : interface + rdma_ports(interface));
  }
  // Chunks need no handshake, since few are in flight. Anything larger waits for its receive instead of being buffered.
  choose("RNDV_THRESH", std::to_string(largest_chunk_bytes + 1));
  return settings;
}

}  // namespace braid::ucx
