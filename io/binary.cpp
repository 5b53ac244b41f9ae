#include "io/binary.h"

#include <dlfcn.h>
#include <link.h>

namespace braid {

std::filesystem::path this_binary() {
  static const char anchor = 0;
  Dl_info symbol{};
  link_map* loaded = nullptr;
  dladdr1(&anchor, &symbol, reinterpret_cast<void**>(&loaded), RTLD_DL_LINKMAP);
  const bool library = loaded != nullptr && *loaded->l_name != '\0';  // the program itself has no name there
  std::error_code ignored;
  return library ? std::filesystem::weakly_canonical(loaded->l_name, ignored)
                 : std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::array<std::filesystem::path, 2> places_of_module(const std::filesystem::path& binary,
                                                      const std::filesystem::path& name) {
  const auto in = [&](const char* folder) { return (binary.parent_path() / folder / name).lexically_normal(); };
  const bool library = binary.filename().string().starts_with("libbraid.so");
  return {in(library ? "." : BRAID_LIBRARIES_FROM_PROGRAMS), in("../lib")};
}

}  // namespace braid
