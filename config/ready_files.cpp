#include "config/ready_files.h"

#include <dlfcn.h>

#include "config/spelling.h"
#include "core/check.h"
#include "io/folders.h"

namespace braid {
namespace {

/// The folder share/braid/configs of the tree that holds this code, in a program or in the shared library.
std::filesystem::path ready_folder() {
  Dl_info code{};
  dladdr(reinterpret_cast<void*>(&ready_folder), &code);
  for (const char* binary : {"/proc/self/exe", code.dli_fname}) {
    std::error_code unresolved;
    std::filesystem::path prefix = std::filesystem::canonical(binary ? binary : "", unresolved).parent_path();
    for (int up = 0; up < 2 && !unresolved; ++up) {  // from bin, lib or lib/x86_64-linux-gnu
      prefix = prefix.parent_path();
      if (is_folder(prefix / "share/braid/configs")) return prefix / "share/braid/configs";
    }
  }
  return {};
}

}  // namespace

std::map<std::string, std::filesystem::path> ready_files(ReadyKind kind) {
  std::map<std::string, std::filesystem::path> files;
  const std::filesystem::path root = ready_folder();
  if (root.empty()) return files;
  const std::filesystem::path folder = kind == ReadyKind::cluster ? root / "clusters" : root;
  for (const std::filesystem::path name : list_folder(folder)) {
    if (name.extension() == ".yaml") files.emplace(name.stem(), folder / name);
  }
  return files;
}

std::filesystem::path find_ready_file(ReadyKind kind, const std::string& written, const std::filesystem::path& path) {
  if (written.find_first_of("/.") != written.npos || (is_present(path) && !is_folder(path))) return path;
  const auto files = ready_files(kind);
  if (const auto found = files.find(settings::lower_case(written)); found != files.end()) return found->second;
  if (files.empty() || is_present(path)) return path;
  std::vector<std::string_view> names;
  names.reserve(files.size());
  for (const auto& [name, file] : files) names.push_back(name);
  fail<ConfigError>("is {}, which is neither a file nor a ready {}; {}", settings::excerpt(written),
                    kind == ReadyKind::cluster ? "cluster" : "configuration", settings::advise_on_name(written, names));
}

}  // namespace braid
