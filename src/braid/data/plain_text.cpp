#include "braid/data/plain_text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "braid/core/check.h"

namespace braid {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view signature;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first";
constexpr std::string_view extract = "write its text to a plain UTF-8 file";
constexpr std::string_view recode = "convert it to UTF-8, such as with iconv";
constexpr std::string_view retokenize = "write its ids as an llm.c token file";

constexpr std::array<Format, 16> other_formats{{
    {"\x1F\x8B", "gzip data", unpack},
    {"\x28\xB5\x2F\xFD", "Zstandard data", unpack},
    {"\xFD\x37zXZ", "xz data", unpack},
    {"BZh91AY&SY", "bzip2 data", unpack},
    {"PK\x03\x04", "a zip archive", unpack},
    {"PAR1\x15", "a Parquet table", extract},
    {"ARROW1\0"sv, "an Arrow table", extract},
    {"\xFF\xFF\xFF\xFF", "an Arrow table", extract},
    {"%PDF-", "a PDF document", extract},
    {"\x93NUMPY", "a NumPy array", retokenize},
    {"MMIDIDX\0"sv, "a Megatron index", retokenize},
    {"\xFF\xFE\0\0"sv, "UTF-32", recode},
    {"\0\0\xFE\xFF"sv, "UTF-32", recode},
    {"\xFF\xFE", "UTF-16", recode},
    {"\xFE\xFF", "UTF-16", recode},
    {"version https://git-lfs", "a Git LFS pointer", "fetch the real file with git lfs pull"},
}};

// The offset of the first byte that breaks UTF-8's pattern, or npos. A character may be cut at either end, as `split`
// leaves it.
size_t find_invalid_utf8(std::string_view text) {
  const auto ones = [&](size_t i) { return static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[i]))); };
  size_t i = 0;
  while (i < std::min<size_t>(text.size(), 3) && ones(i) == 1) ++i;
  for (; i < text.size(); i += std::max<size_t>(ones(i), 1)) {
    if (ones(i) == 1 || ones(i) > 4) return i;
    for (size_t next = i + 1; next < std::min(i + ones(i), text.size()); ++next) {
      if (ones(next) != 1) return i;
    }
  }
  return text.npos;
}

// Whether the first line is a JSON object, or starts one that outruns `head`.
bool starts_with_record(std::string_view head) {
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
  if (!head.starts_with("{\"") && !head.starts_with("{ \"")) return false;
  const size_t end = head.find('\n');
  return end == head.npos || head[head.find_last_not_of(" \t\r\n", end)] == '}';
}

}  // namespace

void require_plain_text(const std::filesystem::path& path, std::string_view head) {
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    fail<DataError>("{} is {}, not UTF-8 text or an llm.c token file; {}, or leave it out", path.string(), what,
                    remedy);
  };
  for (const Format& format : other_formats) {
    if (head.starts_with(format.signature)) refuse(format.name, format.remedy);
  }
  const std::filesystem::path extension = path.extension();
  require<DataError>(extension != ".bin",
                     "{} lacks the magic number of an llm.c token file; put that format's 1,024-byte header before its "
                     "ids, or rename it if it is text",
                     path.string());
  if (const size_t zero = head.find('\0'); zero != head.npos) {
    refuse(fmt::format("binary data or UTF-16 (byte {} is zero)", zero), "convert it to UTF-8 if it is text");
  }
  if (const size_t invalid = find_invalid_utf8(head); invalid != head.npos) {
    refuse(fmt::format("in another encoding, such as Latin-1 (see byte {})", invalid), recode);
  }
  if (extension == ".json") refuse("JSON", extract);
  if (extension == ".jsonl" || extension == ".ndjson" || starts_with_record(head)) {
    refuse("JSON Lines", "extract its text, such as with jq -r .text");
  }
}

}  // namespace braid
