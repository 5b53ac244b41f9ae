// A safetensors file is refused, or else all of its vectors and matrices of floats can be read.

#include "engine/checkpoint/safetensors.h"

#include <optional>

#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  std::optional<SafetensorsFile> file;
  try {
    file.emplace(write_file("model.safetensors", input));
  } catch (const DataError&) {
    return;
  }
  for (const auto& [name, entry] : file->entries()) {
    const bool floats = entry.dtype == "F32" || entry.dtype == "F16" || entry.dtype == "BF16";
    if (!floats || entry.shape.empty() || entry.shape.size() > 2) continue;
    const Box all{{0, entry.shape[0]}, {0, entry.shape.size() == 2 ? entry.shape[1] : 1}};
    std::vector<float> values(all.count());
    file->read(entry, all, {values.data(), all.columns.size()});
  }
}
