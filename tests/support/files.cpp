#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/check.h"

namespace braid::test {

namespace fs = std::filesystem;

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "braid-test-XXXXXX";
  require<Error>(mkdtemp(name.data()) != nullptr, "cannot create {}", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TemporaryFolder::write(const fs::path& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string read_file(const fs::path& file) {
  const std::ifstream stream(file, std::ios::binary);
  require<Error>(stream.good(), "cannot read {}", file.string());
  std::ostringstream content;
  content << stream.rdbuf();
  return content.str();
}

fs::path source_path(const fs::path& relative) {
  const char* moved = std::getenv("BRAID_SOURCE_DIR");
  return (moved != nullptr ? moved : BRAID_SOURCE_DIR) / relative;
}

}  // namespace braid::test
