#include <braid/comm/gpu/variables.h>

#include <cstdlib>
#include <fstream>

#include <pwd.h>
#include <unistd.h>

namespace braid::gpu {
namespace {

// NCCL takes the home folder from the user database, not from HOME.
std::string users_nccl_file() {
  if (const char* chosen = std::getenv("NCCL_CONF_FILE"); chosen != nullptr && *chosen != '\0') return chosen;
  const passwd* const user = getpwuid(getuid());
  return user != nullptr ? std::string(user->pw_dir) + "/.nccl.conf" : "";
}

// A line of NCCL's files is NAME=VALUE, with no space trimmed. NCCL passes over a file that it cannot open.
Variables without_nccl_settings(Variables variables) {
  std::erase_if(variables, [](const auto& variable) { return std::getenv(variable.first.c_str()) != nullptr; });
  for (const std::string& path : {users_nccl_file(), std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (const size_t sign = line.find('='); sign != line.npos) variables.erase(line.substr(0, sign));
    }
  }
  return variables;
}

}  // namespace

Variables rank_variables(std::string_view interface) {
  Variables all = cuda_variables();
  all.merge(nccl_variables(interface));
  return all;
}

// A rank has up to about 25 streams, and CUDA gives them 8 hardware queues unless it is asked for its most. A stream
// that waits for a peer holds up all others in its queue.
Variables cuda_variables() {
  constexpr const char* queues = "CUDA_DEVICE_MAX_CONNECTIONS";
  return std::getenv(queues) == nullptr ? Variables{{queues, "32"}} : Variables{};
}

Variables nccl_variables(std::string_view interface) {
  Variables variables{
      // Kernels of different communicators start in the order of the calls, which all ranks share, and still overlap.
      {"NCCL_LAUNCH_ORDER_IMPLICIT", "1"},
      // Otherwise each algorithm connects when some size first selects it, and holds up the host in the middle of a
      // step.
      {"NCCL_RUNTIME_CONNECT", "0"},
  };
  // Without the sign, NCCL takes the name for a prefix.
  if (!interface.empty()) variables.emplace("NCCL_SOCKET_IFNAME", "=" + std::string(interface));
  return without_nccl_settings(std::move(variables));
}

// NCCL reads its list of algorithms again for each communicator, so that one works even where NCCL has started already.
// The switch also saves NVLS's buffers, and wins over a site's default since the run has a stronger reason.
Variables fixed_order_variables() {
  Variables variables = without_nccl_settings({{"NCCL_ALGO", "^NVLS,NVLSTree"}});
  variables.emplace("NCCL_NVLS_ENABLE", "0");
  return variables;
}

}  // namespace braid::gpu
