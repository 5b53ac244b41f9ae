#include "comm/gpu/loader.h"

#include <cstdlib>

#include <dlfcn.h>
#include <link.h>

#include <braid/comm/gpu/variables.h>
#include "comm/gpu/presence.h"
#include "core/check.h"

namespace braid::gpu {
namespace {

namespace fs = std::filesystem;

const char* remedy_for(std::string_view error) {
  if (error.find("cannot open shared object file") != error.npos) {
    return "Install that library, or add its folder to LD_LIBRARY_PATH";
  }
  return "Build it again, against the libraries on this machine";
}

}  // namespace

std::optional<fs::path> chosen_module() {
  const char* path = std::getenv("BRAID_CUDA_MODULE");
  if (path == nullptr || *path == '\0') return std::nullopt;
  return fs::absolute(path);  // dlopen would look a bare name up among the system's libraries
}

fs::path this_binary() {
  Dl_info symbol{};
  link_map* loaded = nullptr;
  dladdr1(reinterpret_cast<void*>(&remedy_for), &symbol, reinterpret_cast<void**>(&loaded), RTLD_DL_LINKMAP);
  const bool library = loaded != nullptr && *loaded->l_name != '\0';  // the program itself has no name there
  std::error_code ignored;
  return library ? fs::weakly_canonical(loaded->l_name, ignored) : fs::read_symlink("/proc/self/exe", ignored);
}

fs::path find_module(const fs::path& binary) {
  std::error_code ignored;
  if (const std::optional<fs::path> chosen = chosen_module()) {
    require<DeviceError>(fs::is_regular_file(*chosen, ignored),
                         "BRAID_CUDA_MODULE names {}, which is no file. Correct it, or unset it", chosen->string());
    return *chosen;
  }
  // An installation may name its libraries' folder otherwise than a build does.
  const auto in = [&](const char* folder) {
    return (binary.parent_path() / folder / "libbraid_cuda.so").lexically_normal();
  };
  const bool library = binary.filename().string().starts_with("libbraid.so");
  const fs::path usual = in(library ? "." : BRAID_LIBRARIES_FROM_PROGRAMS);
  for (const fs::path& path : {usual, in("../lib")}) {
    if (fs::exists(path, ignored)) return path;
  }
  fail<DeviceError>(
      "Braid's CUDA module is missing: there is no {}. Install the CUDA Toolkit and NCCL and build again, or give the "
      "module's path in BRAID_CUDA_MODULE",
      usual.string());
}

const Module& load_module() {
  if (const std::optional<std::string> reason = why_absent()) throw DeviceError(*reason);
  const fs::path path = find_module(this_binary());
  for (const auto& [name, value] : cuda_variables()) setenv(name.c_str(), value.c_str(), /*replace=*/0);
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string error = dlerror();
    fail<DeviceError>("the CUDA module {} cannot be loaded: {}. {}", path.string(), error, remedy_for(error));
  }
  const auto enter = reinterpret_cast<decltype(&braid_cuda_module)>(dlsym(library, "braid_cuda_module"));
  require<DeviceError>(enter != nullptr, "{} is not Braid's CUDA module. Give the path of libbraid_cuda.so instead",
                       path.string());
  const Module* const module = enter(build_fingerprint());
  require<DeviceError>(module != nullptr,
                       "the CUDA module {} comes from another build of Braid than this program. Build both together",
                       path.string());
  return *module;
}

}  // namespace braid::gpu
