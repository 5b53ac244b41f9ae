#include "data/formats/text_reader.h"

#include <array>
#include <cerrno>
#include <utility>

#include <iconv.h>
#include <zlib.h>

#include "core/check.h"
#include "data/formats/plain_text.h"

namespace braid {
namespace {

using namespace std::string_view_literals;

constexpr int64_t signature_bytes = 32;
constexpr int64_t packed_block_bytes = 64 << 10;
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

struct Encoding {
  std::string_view mark;
  const char* name = nullptr;  // null for UTF-8
};

// Without a mark, UTF-16 shows by the zero halves of its first two characters, if those are from ASCII.
Encoding encoding_of(std::string_view head) {
  constexpr std::array<Encoding, 5> marked{{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                            {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                            {"\xFF\xFE", "UTF-16LE"},
                                            {"\xFE\xFF", "UTF-16BE"},
                                            {utf8_mark}}};
  for (const Encoding& encoding : marked) {
    if (head.starts_with(encoding.mark)) return encoding;
  }
  if (head.size() < 4) return {};
  const auto is_text = [](char byte) {
    return byte == '\t' || byte == '\n' || byte == '\r' || (' ' <= byte && byte <= '~');
  };
  const auto is_low_half = [&](size_t i) { return is_text(head[i]) && head[i ^ 1] == '\0'; };
  if (is_low_half(0) && is_low_half(2)) return {"", "UTF-16LE"};
  if (is_low_half(1) && is_low_half(3)) return {"", "UTF-16BE"};
  return {};
}

void end_inflater(z_stream* stream) {
  inflateEnd(stream);
  delete stream;
}

}  // namespace

TextReader::TextReader(std::filesystem::path path, bool keeps_utf8)
    : path_(std::move(path)),
      file_(File::open(path_)),
      inflater_(nullptr, &end_inflater),
      converter_(nullptr, &iconv_close) {
  if (read_stored(2) == "\x1F\x8B") {
    inflater_.reset(new z_stream{});
    if (inflateInit2(inflater_.get(), 16 + MAX_WBITS) != Z_OK) throw std::bad_alloc();  // 16 asks for gzip's framing
  }
  offset_ = 0;
  unpack(signature_bytes);
  if (compressed()) require_no_other_format(path_, unread_);

  const Encoding encoding = encoding_of(unread_);
  cleans_ = encoding.name != nullptr || !keeps_utf8;
  if (cleans_) unread_.erase(0, encoding.mark.size());
  if (encoding.name == nullptr) return;
  const iconv_t converter = iconv_open("UTF-8", encoding.name);
  require<DataError>(reinterpret_cast<intptr_t>(converter) != -1, "{}: this system cannot read {}; save it as UTF-8",
                     path_.string(), encoding.name);
  converter_.reset(converter);
}

bool TextReader::read(std::string& text, int64_t bytes) {
  const bool more = unpack(bytes);
  const std::string decoded = recoded() ? recode(!more) : std::exchange(unread_, {});
  if (cleans_) {
    append_with_plain_line_ends(text, decoded);
  } else {
    text += decoded;
  }
  return more;
}

bool TextReader::unpack(int64_t bytes) {
  const size_t kept = unread_.size();
  if (compressed()) {
    unread_.resize(kept + bytes);
    unread_.resize(kept + inflate_into(std::span(unread_).subspan(kept)));
  } else {
    unread_ += read_stored(bytes);
  }
  return unread_.size() == kept + bytes;
}

std::string TextReader::read_stored(int64_t bytes) {
  std::string stored(std::clamp<int64_t>(file_.size() - offset_, 0, bytes), '\0');
  file_.read(offset_, std::as_writable_bytes(std::span(stored)));
  offset_ += std::ssize(stored);
  return stored;
}

// gzread() would take a member whose header is damaged for the end of the file, and lose all after it in silence.
size_t TextReader::inflate_into(std::span<char> room) {
  constexpr std::string_view damaged = "the gzip data is truncated or damaged, so copy or write it again";
  z_stream& stream = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(room.data());
  stream.avail_out = static_cast<uInt>(room.size());
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      packed_ = read_stored(packed_block_bytes);
      stream.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream.avail_in = static_cast<uInt>(packed_.size());
    }
    if (!in_member_ && stream.avail_in == 0) break;
    if (!in_member_ && *stream.next_in == 0) {  // padding, as tapes and tar leave it
      ++stream.next_in;
      --stream.avail_in;
      continue;
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    require<DataError>(status == Z_OK || status == Z_STREAM_END, "{}: {}; {}", path_.string(),
                       stream.msg != nullptr ? stream.msg : "unexpected end of file", damaged);
    in_member_ = status == Z_OK;
    if (!in_member_) inflateReset(&stream);
  }
  return room.size() - stream.avail_out;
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
  require<DataError>(!invalid && (!last || left == 0),
                     "{}:{}: the file starts as UTF-16 or UTF-32, but is not so here; save it again, as UTF-8",
                     path_.string(), lines_ + 1);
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

}  // namespace braid
