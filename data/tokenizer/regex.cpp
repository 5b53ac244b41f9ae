#include "data/tokenizer/regex.h"

#include <algorithm>
#include <array>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/check.h"
#include "data/tokenizer/unicode.h"

namespace braid::tokenizer {
namespace {

template <class T>
using Owner = std::unique_ptr<T, void (*)(T*)>;

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The files are written for Oniguruma. Its `\s` leaves out U+180E, and its classes nest and intersect.
std::string translate(const JsonField& field) {
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  const std::string pattern = field.text();
  std::string result;
  bool in_class = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string item = pattern.substr(at, pattern[at] == '\\' ? 2 : 1);
    if (item == "\\h" || item == "\\H" || (in_class && (item == "[" || pattern.compare(at, 2, "&&") == 0))) {
      field.refuse("\\h, and classes that nest or intersect, are not supported");
    }
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s") {
      result += in_class ? spaces : fmt::format("[{}]", spaces);
    } else {
      result += item == "\\S" && !in_class ? fmt::format("[^{}]", spaces) : item;
    }
    at += item.size() - 1;
  }
  return result;
}

}  // namespace

Regex::Regex(const JsonField& pattern) {
  const bool literal = pattern["String"].present();
  const JsonField field = pattern[literal ? "String" : "Regex"];
  const std::string source = literal ? field.text() : translate(field);
  const uint32_t options = literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options | PCRE2_UTF, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) field.refuse("PCRE2 cannot compile it: " + message_of(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where that fails, matching is only slower
}

void Regex::split(std::string_view text, const std::function<void(std::string_view, bool)>& visit) const {
  thread_local const Owner<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  thread_local const Owner<pcre2_match_context> context(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  const PCRE2_SIZE* const match = pcre2_get_ovector_pointer(data.get());
  // Enough steps for one match that spans the text, and too few for a pattern that backtracks without end.
  const auto steps = std::min<size_t>(10'000'000 + 8 * text.size(), UINT32_MAX);

  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    pcre2_set_match_limit(context.get(), steps);  // each time, since `visit` may split too
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, data.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail<DataError>("the tokenizer's pattern failed on this text: {}", message_of(status));
    const size_t begin = match[0];
    const size_t end = match[1];
    if (begin > done) visit(text.substr(done, begin - done), false);
    if (end > begin) visit(text.substr(begin, end - begin), true);
    done = end;
    from = end > begin ? end : end + first_character(text.substr(end)).bytes;
  }
  if (done < text.size()) visit(text.substr(done), false);
}

}  // namespace braid::tokenizer
