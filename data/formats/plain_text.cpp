#include "data/formats/plain_text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "core/check.h"

namespace braid {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view signature;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first, as only gzip is read";
constexpr std::string_view extract = "write its text to a plain UTF-8 file";
constexpr std::string_view retokenize = "write its ids as an llm.c or Megatron token file";

constexpr std::array<Format, 11> other_formats{{
    {"\x28\xB5\x2F\xFD", "Zstandard data", unpack},
    {"\xFD\x37zXZ", "xz data", unpack},
    {"BZh91AY&SY", "bzip2 data", unpack},
    {"PK\x03\x04", "a zip archive", unpack},
    {"PAR1\x15", "a Parquet table", extract},
    {"ARROW1\0"sv, "an Arrow table", extract},
    {"\xFF\xFF\xFF\xFF", "an Arrow table", extract},
    {"%PDF-", "a PDF document", extract},
    {"\x93NUMPY", "a NumPy array", retokenize},
    {"MMIDIDX\0"sv, "a Megatron index", "name it PREFIX.idx, beside its PREFIX.bin"},
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with git lfs pull"},
}};

// The length of the character that starts `text`, or 0 if it is none: Unicode's table of well-formed UTF-8.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned char lead = byte(0);
  if (lead < 0x80) return lead == 0 ? 0 : 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (text.size() < length || byte(1) < least || byte(1) > most) return 0;
  for (size_t i = 2; i < length; ++i) {
    if (std::countl_one(byte(i)) != 1) return 0;
  }
  return length;
}

}  // namespace

void require_no_other_format(const std::filesystem::path& path, std::string_view head) {
  for (const Format& format : other_formats) {
    require<DataError>(!head.starts_with(format.signature), "{} is {}, not text or a token file; {}, or leave it out",
                       path.string(), format.name, format.remedy);
  }
  require<DataError>(path.extension() != ".bin",
                     "{} lacks the magic number of an llm.c token file, and has no Megatron .idx beside it; add one of "
                     "those, or rename it if it is text",
                     path.string());
}

void require_utf8(std::string_view text, const std::filesystem::path& path, int64_t first_line) {
  for (size_t at = 0; at < text.size();) {
    const size_t length = character_length(text.substr(at));
    if (length == 0) {
      const std::string_view cause = text[at] == '\0' ? "it is binary data, or UTF-16 without a byte order mark"
                                                      : "it is damaged, or in another encoding such as Latin-1";
      fail<DataError>(
          "{}:{}: byte 0x{:02X} is not UTF-8 text, so {}; convert the file, such as with iconv, or leave it out",
          path.string(), first_line + std::ranges::count(text.substr(0, at), '\n'),
          static_cast<unsigned char>(text[at]), cause);
    }
    at += length;
  }
}

std::string_view whole_characters(std::string_view text) {
  const auto ones = [&](size_t i) { return static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[i]))); };
  for (int cut = 0; cut < 3 && !text.empty() && ones(0) == 1; ++cut) text.remove_prefix(1);
  for (size_t kept = 1; kept <= std::min<size_t>(text.size(), 3); ++kept) {
    if (ones(text.size() - kept) > kept) return text.substr(0, text.size() - kept);
  }
  return text;
}

}  // namespace braid
