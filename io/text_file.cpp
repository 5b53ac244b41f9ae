#include "io/text_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <utility>

#include <iconv.h>
#include <nlohmann/json.hpp>
#include <utf8proc.h>

#include <braid/core/text.h>
#include "core/check.h"

namespace braid {
namespace {

using namespace std::string_view_literals;

constexpr int64_t signature_bytes = 32;
constexpr int64_t block_bytes = 64 << 10;
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

// The byte order marks of the other encodings, with their names in iconv. That of UTF-32LE starts like UTF-16LE's.
constexpr std::array<std::pair<std::string_view, const char*>, 4> wide_encodings{{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                                  {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                                  {"\xFF\xFE", "UTF-16LE"},
                                                                                  {"\xFE\xFF", "UTF-16BE"}}};

}  // namespace

TextReader::TextReader(const std::filesystem::path& path, Keep keep) : file_(path), converter_(nullptr, &iconv_close) {
  file_.read(unread_, signature_bytes);
  refuse_lfs_pointer(path, unread_);

  for (const auto& [mark, encoding] : wide_encodings) {
    if (!unread_.starts_with(mark)) continue;
    const iconv_t converter = iconv_open("UTF-8", encoding);
    require<DataError>(reinterpret_cast<intptr_t>(converter) != -1, "{}: this system cannot read {}; save it as UTF-8",
                       path.string(), encoding);
    converter_.reset(converter);
    unread_.erase(0, mark.size());
    break;
  }
  if (!recoded() && keep != Keep::utf8) unread_ = without_byte_order_mark(unread_);
  keeps_line_ends_ = keep == Keep::line_ends || (keep == Keep::utf8 && !recoded());
}

bool TextReader::read(std::string& text, int64_t bytes) {
  const bool more = file_.read(unread_, bytes);
  const std::string decoded = recoded() ? recode(!more) : std::exchange(unread_, {});
  if (keeps_line_ends_) {
    text += decoded;
  } else {
    append_with_plain_line_ends(text, decoded);
  }
  return more;
}

// Leaves a character that is cut for the next call.
std::string TextReader::recode(bool last) {
  std::string text(2 * unread_.size(), '\0');
  char* from = unread_.data();
  char* to = text.data();
  size_t left = unread_.size();
  size_t room = text.size();
  const bool invalid = iconv(converter_.get(), &from, &left, &to, &room) == static_cast<size_t>(-1) && errno == EILSEQ;
  text.resize(text.size() - room);
  lines_ += std::ranges::count(text, '\n');
  require<DataError>(
      !invalid && (!last || left == 0),
      "{}:{}: the file is marked as UTF-16 or UTF-32, but this is not text in that encoding; save it as UTF-8",
      file_.path().string(), lines_ + 1);
  unread_.erase(0, unread_.size() - left);
  return text;
}

void TextReader::append_with_plain_line_ends(std::string& text, std::string_view more) {
  while (!more.empty()) {
    if (std::exchange(after_return_, false) && more.front() == '\n') more.remove_prefix(1);
    const size_t end = more.find('\r');
    text += more.substr(0, end);
    if (end == more.npos) return;
    text += '\n';
    after_return_ = true;
    more.remove_prefix(end + 1);
  }
}

std::string read_text_file(const std::filesystem::path& path, int64_t most_bytes, TextReader::Keep keep) {
  const auto require_small = [&](int64_t bytes) {
    require<DataError>(bytes <= most_bytes, "{}: it is too large for such a file (at most {}); is it data?",
                       path.string(), format_bytes(most_bytes));
  };
  const int64_t stored_bytes = File::open(path).size();
  require_small(stored_bytes);
  TextReader reader(path, keep);
  std::string text;
  text.reserve(stored_bytes);
  while (reader.read(text, block_bytes)) require_small(std::ssize(text));  // it may unpack to any size
  require_utf8(text, path, 1);
  return text;
}

void require_utf8(std::string_view text, const std::filesystem::path& path, int64_t first_line) {
  const size_t zero = text.find('\0');
  const size_t at = std::min(zero, find_broken_utf8(text));
  if (at == text.npos) return;
  fail<DataError>("{}:{}: byte 0x{:02X} is not text in UTF-8, so the file is {}; save it as UTF-8, such as with iconv",
                  path.string(), first_line + std::ranges::count(text.substr(0, at), '\n'),
                  static_cast<unsigned char>(text[at]),
                  zero != text.npos ? "binary data, or UTF-16 without a byte order mark"
                                    : "damaged, or in another encoding such as Latin-1");
}

void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view start) {
  require<DataError>(!start.starts_with("version https://git-lfs"),
                     "{}:1: this is a Git LFS pointer, not the file itself; install Git LFS, and run `git lfs pull` in "
                     "its folder",
                     path.string());
}

size_t find_broken_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    int32_t code = 0;
    const auto length = bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text.substr(at)), &code);
    if (length < 0) return at;
    at += length;
  }
  return text.npos;
}

std::string without_broken_utf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
}

std::string_view whole_characters(std::string_view text) {
  const auto ones = [&](size_t i) { return static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[i]))); };
  for (int cut = 0; cut < 3 && !text.empty() && ones(0) == 1; ++cut) text.remove_prefix(1);
  for (size_t kept = 1; kept <= std::min<size_t>(text.size(), 3); ++kept) {
    if (ones(text.size() - kept) > kept) return text.substr(0, text.size() - kept);
  }
  return text;
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(utf8_mark) ? utf8_mark.size() : 0);
}

}  // namespace braid
