#include <cmath>

#include <nlohmann/json.hpp>

#include "core/check.h"
#include "engine/checkpoint/safetensors.h"

namespace braid {

Float16::Float16(float value) : bits(std::signbit(value) ? 0x8000 : 0) {
  const float magnitude = std::abs(value);
  if (!(magnitude < 65520)) {  // from here on, the nearest is infinity
    bits |= std::isnan(value) ? 0x7e00 : 0x7c00;
    return;
  }
  // A significand that rounds up to 2048 carries into the exponent by itself.
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-14F));
  bits |= ((exponent + 14) << 10) + std::lrint(std::ldexp(magnitude, 10 - exponent));
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::span<const NamedShape> tensors,
                                     DType dtype)
    : file_(File::create(path)), dtype_(dtype) {
  require(dtype == DType::f32 || size_of(dtype) == 2, "cannot write {} weights", name_of(dtype));
  const char* type = dtype == DType::f32 ? "F32" : dtype == DType::bf16 ? "BF16" : "F16";
  nlohmann::json entries;
  entries["__metadata__"]["format"] = "pt";  // Transformers 4 refuses a file without it
  for (const auto& [name, shape] : tensors) {
    require(!entries.contains(name), "{}: {} is listed twice", path.string(), name);
    int64_t count = 1;
    for (const int64_t extent : shape) count *= extent;
    const Range bytes = Range{missing_values_, missing_values_ + count}.scaled(size_of(dtype));
    entries[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {bytes.begin, bytes.end}}};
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
  const auto write = [&](const auto& rounded) { file_.append(std::as_bytes(std::span(rounded))); };
  if (dtype_ == DType::bf16) return write(std::vector<BFloat16>(values.begin(), values.end()));
  write(std::vector<Float16>(values.begin(), values.end()));
}

void SafetensorsWriter::finish() {
  require(missing_values_ == 0, "{}: {} values were never written", file_.path().string(), missing_values_);
  file_.flush();
}

}  // namespace braid
