#include "io/text_file.h"

#include <algorithm>
#include <optional>

#include <iconv.h>
#include <nlohmann/json.hpp>

#include <braid/core/text.h>
#include "core/check.h"
#include "io/file.h"

namespace braid {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// YAML's rule, which holds for JSON too: a byte order mark, or else the zero half of the first character, which is
// ASCII.
const char* utf16_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  return nullptr;
}

/// Between UTF-8 and UTF-16. Empty if `bytes` are not valid.
std::optional<std::string> recode(std::string bytes, const char* source, const char* target) {
  std::string text(bytes.size() * 2, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (const iconv_t converter = iconv_open(target, source); reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  if (unread > 0) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path, int64_t most_bytes) {
  const File file = File::open(path);
  require<DataError>(file.size() <= most_bytes, "{}: {} is too large for such a file (at most {}); is it data?",
                     path.string(), format_bytes(file.size()), format_bytes(most_bytes));
  std::optional<std::string> text = file.read_all();
  if (const char* encoding = utf16_encoding(*text)) text = recode(std::move(*text), encoding, "UTF-8");
  if (!text || text->find('\0') != text->npos) fail<DataError>("{}: this is not text; save it as UTF-8", path.string());
  if (text->starts_with(byte_order_mark)) text->erase(0, byte_order_mark.size());
  refuse_lfs_pointer(path, *text);
  return std::move(*text);
}

bool is_utf8(std::string_view text) {
  const auto ascii = [](unsigned char byte) { return byte < 0x80; };
  return std::ranges::all_of(text, ascii) || recode(std::string(text), "UTF-8", "UTF-16LE");
}

std::string without_broken_utf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
}

void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view start) {
  require<DataError>(!start.starts_with("version https://git-lfs"),
                     "{}:1: this is a Git LFS pointer, not the file itself; install Git LFS, and run `git lfs pull` in "
                     "its folder",
                     path.string());
}

}  // namespace braid
