#include "braid/config/source_text.h"

#include <sstream>

#include <iconv.h>

#include "braid/core/check.h"
#include "braid/core/file.h"
#include "braid/core/text.h"

namespace braid::settings {
namespace {

constexpr int64_t size_limit = 1 << 20;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::string_view no_break_space = "\xC2\xA0";

std::string read_bytes(const std::filesystem::path& path) {
  try {
    const File file = File::open(path);
    require<ConfigError>(file.size() <= size_limit, "{}: {} is too large for a configuration (at most {}); is it data?",
                         path.string(), format_bytes(file.size()), format_bytes(size_limit));
    return file.read_all();
  } catch (const DataError& error) {
    throw ConfigError(error.what());
  }
}

// YAML's rule: a byte order mark, or else the zero half of the first character, which is ASCII.
const char* utf16_encoding(std::string_view bytes) {
  if (bytes.size() < 2) return nullptr;
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  return nullptr;
}

std::string to_utf8(std::string bytes, const char* encoding, const std::string& name) {
  std::string text(bytes.size() * 2, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (const iconv_t converter = iconv_open("UTF-8", encoding); reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  require<ConfigError>(unread == 0, "{}: cannot read this as text; save it as UTF-8", name);
  text.resize(text.size() - room);
  return text;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("\r\n")) continue;
    plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

// Traces of editing and pasting. The parser's own complaints about them point elsewhere, if it has any.
void check_lines(const std::string& text, const std::string& name) {
  const size_t start = text.find_first_not_of(" \t\n");
  const bool json = start != text.npos && text[start] == '{';
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const std::string code = line.substr(0, line.find('#'));
    const size_t indent = code.find_first_not_of(" \t");
    if (indent == code.npos) continue;
    const std::string content = code.substr(indent);
    require<ConfigError>(!content.starts_with("```"), "{}:{}: this line is a Markdown fence; remove it", name, number);
    require<ConfigError>(!content.starts_with("//"), "{}:{}: a comment starts with #, not //", name, number);
    require<ConfigError>(json || code.find('\t') > indent, "{}:{}: YAML does not indent with tabs; use spaces", name,
                         number);
    require<ConfigError>(code.find(no_break_space) >= code.find_first_of("\"'"),
                         "{}:{}: this line has a no-break space (U+00A0); type a plain space instead", name, number);
  }
}

}  // namespace

std::string read_source_text(const std::filesystem::path& file) {
  std::string text = read_bytes(file);
  if (const char* encoding = utf16_encoding(text)) text = to_utf8(std::move(text), encoding, file.string());
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  require<ConfigError>(text.find('\0') == text.npos, "{}: this is not text; expected YAML or JSON, saved as UTF-8",
                       file.string());
  text = with_plain_line_ends(text);
  check_lines(text, file.string());
  return text;
}

}  // namespace braid::settings
