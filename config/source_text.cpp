#include "config/source_text.h"

#include <sstream>

#include "core/check.h"
#include "io/text_file.h"

namespace braid::settings {
namespace {

constexpr std::string_view no_break_space = "\xC2\xA0";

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
    require<ConfigError>(is_utf8(content), "{}:{}: this line is not valid UTF-8; save the file as UTF-8", name, number);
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
  std::string text;
  try {
    text = with_plain_line_ends(read_text_file(file, most_source_bytes));
  } catch (const DataError& error) {
    throw ConfigError(error.what());
  }
  check_lines(text, file.string());
  return text;
}

}  // namespace braid::settings
