#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>

#include <unistd.h>

#include "core/check.h"

namespace braid::fuzz {

/// Each harness defines this. It catches the errors that bad input may cause, and any other exception is a finding.
void run(std::string_view input);

/// This process's own folder, removed when it exits.
inline const std::filesystem::path& scratch_folder() {
  static const struct Folder {
    std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("braid-fuzz-{}", getpid());
    Folder() { std::filesystem::create_directory(path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } folder;
  return folder.path;
}

/// Creates or replaces a file in that folder.
inline std::filesystem::path write_file(std::string_view name, std::string_view content) {
  std::filesystem::path file = scratch_folder() / name;
  std::filesystem::remove(file);  // some file systems flush a file that is truncated
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace braid::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming): a harness is one file, and libFuzzer's
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  braid::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
