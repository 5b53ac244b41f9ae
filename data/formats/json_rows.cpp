#include <optional>

#include <braid/core/text.h>
#include "data/formats/text_rows.h"

namespace braid {
namespace {

// The length of the object that starts `text`, or npos if it goes on. This only counts brackets, and leaves all faults
// to the parser. No string holds a line break, so one that is left open ends the object with its line.
size_t length_of_object(std::string_view text) {
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) {
        if (text[i] == '\\') ++i;
        if (i < text.size() && text[i] == '\n') return i;
      }
    } else if (text[i] == '{' || text[i] == '[') {
      ++depth;
    } else if (text[i] == '}' || text[i] == ']') {
      if (--depth == 0) return i + 1;
    }
  }
  return text.npos;
}

class JsonRows final : public RowReader {
 public:
  explicit JsonRows(const std::filesystem::path& path) : window_(path) {}

  bool next(Row& row) override {
    if (!find_object()) return false;
    size_t length = length_of_object(window_.text());
    while (length == std::string_view::npos && std::ssize(window_.text()) <= most_line_bytes && window_.extend()) {
      length = length_of_object(window_.text());
    }
    const std::string_view object = window_.text().substr(0, length);
    if (std::ssize(object) > most_line_bytes) {
      window_.refuse(window_.line(),
                     fmt::format("the record is longer than {}, or lacks its closing brace; split or mend it. If it "
                                 "holds the list of records, make that list the whole file",
                                 format_bytes(most_line_bytes)));
    }
    row = {std::string(object), window_.line()};
    window_.skip(object.size());
    return true;
  }

  int64_t offset() const override { return window_.offset(); }

 private:
  static constexpr size_t shown_bytes = 40;

  // A comma too many or too few between objects leaves no doubt about the records, so commas count as blanks.
  bool find_object() {
    while (true) {
      if (window_.text().size() < shown_bytes && window_.extend()) continue;
      const std::string_view text = window_.text();
      if (text.empty()) break;
      if (text.front() == '{') return true;
      if (const size_t blanks = std::min(text.find_first_not_of(" \t\n,"), text.size()); blanks > 0) {
        window_.skip(blanks);
      } else if (text.front() == (array_line_ ? ']' : '[')) {
        array_line_ = array_line_ ? std::nullopt : std::optional(window_.line());
        window_.skip(1);
      } else if (const size_t mark = text.size() - without_byte_order_mark(text).size(); mark > 0) {
        window_.skip(mark);  // files that were joined keep their marks
      } else {
        refuse_other_value(text.substr(0, std::min(text.find('\n'), shown_bytes)));
      }
    }
    if (array_line_) {
      window_.refuse(*array_line_, "the array that starts here never ends, so the file is truncated; copy it again");
    }
    return false;
  }

  [[noreturn]] void refuse_other_value(std::string_view start) const {
    require_utf8(whole_characters(start), window_.path(), window_.line());
    std::string shown;
    append_quoted(shown, whole_characters(start));
    window_.refuse(window_.line(), fmt::format(R"(a record must be an object, such as {{"text": "…"}}, but here )"
                                               "stands {}; mend or remove it",
                                               shown));
  }

  TextWindow window_;
  std::optional<int64_t> array_line_;  // on which the open array starts
};

}  // namespace

std::unique_ptr<RowReader> open_json(const std::filesystem::path& path) { return std::make_unique<JsonRows>(path); }

}  // namespace braid
