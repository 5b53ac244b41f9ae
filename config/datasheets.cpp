#include <cctype>

#include <braid/config/cluster.h>

namespace braid {
namespace {

// A name comes before those that it contains. Without a switch for NVLink, the link is PCI Express.
constexpr Datasheet datasheets[] = {
    {"B200", 2250, 75, 7700, 900},
    {"H200 NVL", 835.5, 60, 4800, 63},
    {"H200", 989.4, 66.9, 4800, 450},
    {"H100 NVL", 835.5, 60, 3900, 63},
    {"H100 PCIe", 756, 51.2, 2000, 63},
    {"H100", 989.4, 66.9, 3350, 450},
    {"A100-SXM4-80GB", 312, 19.5, 2039, 300},
    {"A100-SXM4-40GB", 312, 19.5, 1555, 300},
    {"A100 80GB", 312, 19.5, 1935, 31.5},
    {"A100", 312, 19.5, 1555, 31.5},
    {"A40", 149.7, 37.4, 696, 31.5},
    {"A10", 125, 31.2, 600, 31.5},
    {"L40S", 362, 91.6, 864, 31.5},
    {"L4", 121, 30.3, 300, 31.5},
    {"RTX 5090", 209.5, 104.8, 1792, 63},
    {"RTX 4090", 165.2, 82.6, 1008, 31.5},
    {"RTX 3090", 71, 35.6, 936, 31.5},
};

bool has_word(std::string_view text, std::string_view word) {
  const auto continues = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  const size_t start = text.find(word);
  return start != text.npos && (start == 0 || !continues(start - 1)) && !continues(start + word.size());
}

}  // namespace

std::optional<Datasheet> find_datasheet(std::string_view description) {
  if (has_word(description, "Laptop") || has_word(description, "MIG")) return std::nullopt;  // less than its name says
  for (const Datasheet& sheet : datasheets) {
    if (has_word(description, sheet.name)) return sheet;
  }
  return std::nullopt;
}

std::optional<double> datasheet_flops(std::string_view description, DType precision) {
  const std::optional<Datasheet> sheet = find_datasheet(description);
  if (!sheet) return std::nullopt;
  return 1e12 * (precision == DType::bf16 ? sheet->bf16_tflops : sheet->fp32_tflops);
}

}  // namespace braid
