#include <nlohmann/json.hpp>

#include "braid/checkpoint/safetensors.h"
#include "braid/core/check.h"

namespace braid {

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::span<const NamedShape> tensors,
                                     DType dtype)
    : file_(File::create(path)), dtype_(dtype) {
  require(dtype == DType::f32 || dtype == DType::bf16, "cannot write {} weights", name_of(dtype));
  nlohmann::json entries;
  entries["__metadata__"]["format"] = "pt";  // Transformers 4 refuses a file without it
  for (const auto& [name, shape] : tensors) {
    require(!entries.contains(name), "{}: {} is listed twice", path.string(), name);
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    const Range bytes = Range{missing_values_, missing_values_ + count}.scaled(size_of(dtype));
    entries[name] = {
        {"dtype", dtype == DType::f32 ? "F32" : "BF16"}, {"shape", shape}, {"data_offsets", {bytes.begin, bytes.end}}};
    missing_values_ += count;
  }
  std::string header = entries.dump();
  header.resize(round_up(std::ssize(header), 8), ' ');  // aligns the values, for readers that map the file
  const uint64_t length = header.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(header);
}

void SafetensorsWriter::append(std::span<const float> values) {
  require(std::ssize(values) <= missing_values_, "{}: more values than the header lists", file_.path().string());
  missing_values_ -= std::ssize(values);
  if (dtype_ == DType::f32) return file_.append(std::as_bytes(values));
  const std::vector<BFloat16> rounded(values.begin(), values.end());
  file_.append(std::as_bytes(std::span(rounded)));
}

void SafetensorsWriter::finish() {
  require(missing_values_ == 0, "{}: {} values were never written", file_.path().string(), missing_values_);
  file_.flush();
}

}  // namespace braid
