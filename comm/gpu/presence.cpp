#include "comm/gpu/presence.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <vector>

#include <fmt/core.h>
#include <unistd.h>

#include "comm/gpu/loader.h"

namespace braid::gpu {
namespace {

namespace fs = std::filesystem;

bool found(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<fs::path> entries(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// Such as /dev/nvidia3, but not /dev/nvidiactl.
bool is_gpu_node(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with("nvidia") && name.size() > 6 && name.find_first_not_of("0123456789", 6) == name.npos;
}

// A scheduler's control group refuses with EPERM. A wrong file mode gives EACCES, and is a fault to be reported.
bool is_withheld(const fs::path& node) { return access(node.c_str(), R_OK | W_OK) != 0 && errno == EPERM; }

// NVIDIA's display controllers, except those that are set aside for virtual machines.
bool is_gpu_card(const fs::path& card) {
  std::error_code ignored;
  return first_word(card / "vendor") == "0x10de" && first_word(card / "class").starts_with("0x03") &&
         fs::read_symlink(card / "driver", ignored).filename() != "vfio-pci";
}

bool in_container(const fs::path& root) {
  constexpr std::array marks{".dockerenv", "run/.containerenv", "run/systemd/container", ".singularity.d"};
  return std::ranges::any_of(marks, [&](const char* mark) { return found(root / mark); }) ||
         std::getenv("KUBERNETES_SERVICE_HOST") != nullptr;
}

}  // namespace

std::optional<std::string> why_absent(const fs::path& root) {
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES"); list != nullptr && (*list == '\0' || *list == '-')) {
    return fmt::format("CUDA_VISIBLE_DEVICES is '{}', which hides all GPUs. Unset it, or list some", list);
  }
  if (chosen_module()) return std::nullopt;
  if (found(root / "dev/dxg") && found(root / "usr/lib/wsl/lib/libcuda.so.1")) return std::nullopt;

  std::vector<fs::path> nodes = entries(root / "dev");
  std::erase_if(nodes, std::not_fn(is_gpu_node));
  if (!std::ranges::all_of(nodes, is_withheld)) return std::nullopt;
  if (!nodes.empty()) return "this job was given none of the machine's GPUs. Ask its scheduler for some";
  // A container sees its host's bus too, so there a card does not mean that a driver is missing.
  if (in_container(root))
    return "this container was given no NVIDIA GPU. Start it with one, as by `docker run --gpus all`";
  if (std::ranges::any_of(entries(root / "sys/bus/pci/devices"), is_gpu_card)) return std::nullopt;
  return "this machine has no NVIDIA GPU";
}

}  // namespace braid::gpu
