// A manifest is refused, or else it can be written and read again.

#include "engine/checkpoint/manifest.h"

#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  Manifest manifest;
  try {
    manifest = read_manifest(write_file(manifest_name, input));
  } catch (const DataError&) {
    return;
  }
  const std::string written = format_manifest(manifest);
  require(format_manifest(read_manifest(write_file(manifest_name, written))) == written, "this differs:\n{}", written);
}
