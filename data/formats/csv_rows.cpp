#include <optional>
#include <set>
#include <vector>

#include <braid/core/text.h>
#include "config/spelling.h"
#include "data/formats/text_rows.h"

namespace braid {
namespace {

constexpr size_t most_cells = 1 << 16;    // four times as many as Excel has columns
constexpr size_t most_sampled_rows = 32;  // from which the dialect and the header are found
constexpr char no_separator = '\n';

struct Dialect {
  char separator = no_separator;
  bool spaced = false;  // a space follows each separator, as people type it
};

// One row as RFC 4180 has it, which may take several lines.
struct Cells {
  enum class Fault : std::uint8_t { none, open_quote, after_quote, too_many };

  std::vector<std::string> texts;
  size_t length = 0;       // in the file, with its line break, or up to the fault
  size_t filled = 0;       // the cells that hold more than unquoted blanks
  size_t width = 0;        // up to the last of those
  bool ended = false;      // by a line break, or by a fault that no more text would mend
  bool spaced = true;      // as Dialect::spaced demands, which a cell in quotes need not be
  bool has_space = false;  // after any separator
  Fault fault = Fault::none;
};

// Appends a quoted cell that starts at `at`, and returns the place after it, or npos if it does not end.
size_t unquote(std::string_view text, size_t at, std::string& cell) {
  while (true) {
    const size_t quote = text.find('"', ++at);
    if (quote == text.npos) return quote;
    cell += text.substr(at, quote - at);
    at = quote + 1;
    if (!text.substr(at).starts_with('"')) return at;
    cell += '"';
  }
}

Cells split_row(std::string_view text, Dialect dialect) {
  Cells cells;
  size_t& at = cells.length;
  const std::string_view blanks = dialect.separator == no_separator ? " \t,;" : " \t";
  const auto ends_cell = [&](size_t i) { return i == text.size() || text[i] == dialect.separator || text[i] == '\n'; };
  const auto stop = [&](Cells::Fault fault) {
    cells.fault = fault;
    cells.ended = fault != Cells::Fault::open_quote;
    return std::move(cells);
  };
  at = text.size() - without_byte_order_mark(text).size();  // files that were joined keep their marks
  while (true) {
    if (cells.texts.size() == most_cells) return stop(Cells::Fault::too_many);
    std::string& cell = cells.texts.emplace_back();
    const bool quoted = text.substr(at).starts_with('"');
    if (quoted) {
      const size_t after = unquote(text, at, cell);
      if (after == text.npos) return stop(Cells::Fault::open_quote);
      at = std::min(text.find_first_not_of(' ', after), text.size());
      if (!ends_cell(at)) return stop(Cells::Fault::after_quote);
    } else {
      const size_t start = at;
      while (!ends_cell(at)) ++at;
      cell = text.substr(start, at - start);
    }
    if (quoted ? !cell.empty() : cell.find_first_not_of(blanks) != cell.npos) {
      ++cells.filled;
      cells.width = cells.texts.size();
    }
    if (at == text.size()) return cells;
    cells.ended = text[at++] == '\n';
    if (cells.ended) return cells;
    if (ends_cell(at)) continue;
    cells.spaced = cells.spaced && (text[at] == ' ' || text[at] == '"');
    cells.has_space = cells.has_space || text[at] == ' ';
    if (dialect.spaced && text[at] == ' ') ++at;
  }
}

std::string_view without_padding(std::string_view name) {
  for (size_t before = name.npos; std::exchange(before, name.size()) != name.size();) {
    for (const std::string_view blank : {" ", "\t", "\n", "\u00A0"}) {
      if (name.starts_with(blank)) name.remove_prefix(blank.size());
      if (name.ends_with(blank)) name.remove_suffix(blank.size());
    }
  }
  return name;
}

class CsvRows final : public RowReader {
 public:
  CsvRows(const std::filesystem::path& path, const RecordReader& records) : window_(path), records_(records) {
    const Layout layout = find_layout();
    dialect_ = layout.dialect;
    read_cells();
    if (!layout.titled) {
      window_.refuse(line_, fmt::format("this row names no column that Braid reads, but line {} does; remove the title "
                                        "above the header, or name this row's columns in data.fields",
                                        layout.header_line));
    }
    while (line_ < layout.header_line && read_cells()) continue;
    name_columns();
  }

  bool next(Row& row) override {
    do {
      if (!read_cells()) return false;
    } while (repeats_header());
    if (cells_.texts.size() < keys_.size() || cells_.width > keys_.size()) {
      window_.refuse(
          line_,
          fmt::format("the row has {}, but the header has {}; put quotes around each cell that holds "
                      "a separator or a line break, or mend the row",
                      counted(cells_.width > keys_.size() ? cells_.width : cells_.texts.size(), "cell"), keys_.size()));
    }
    row = {"{", line_};
    for (size_t column = 0; column < keys_.size(); ++column) {
      if (keys_[column].empty()) continue;
      if (row.json.size() > 1) row.json += ',';
      row.json += keys_[column];
      append_quoted(row.json, cells_.texts[column]);
    }
    row.json += '}';
    return true;
  }

  int64_t offset() const override { return window_.offset(); }

 private:
  // How the start of the file reads in one dialect.
  struct Layout {
    Dialect dialect;
    int64_t header_line = 0;  // the first that names a column that is read, or else 0
    bool titled = true;       // whatever is above that is clearly a title
    int64_t known = 0;        // how many such columns it names
    size_t cells = 0;         // of the header, or else of the first row
    bool spaced = true;       // that has no other padding, and all rows from there on are spaced
  };

  std::string name_of(const std::string& cell) const {
    if (records_.reads(cell)) return cell;
    std::string name(without_padding(cell));
    return !records_.reads(name) && records_.reads(settings::lower_case(name)) ? settings::lower_case(name) : name;
  }

  // Only rows of one cell above a wider header count as a title. Anything else may be data under a header that is not
  // understood, with a cell that happens to be a column's name.
  Layout try_dialect(Dialect dialect) const {
    Layout layout{dialect};
    std::string_view text = window_.text();
    size_t widest_above = 0;
    for (int64_t line = window_.line(), rows = 0; !text.empty() && std::cmp_less(rows, most_sampled_rows);) {
      const Cells cells = split_row(text, dialect);
      if (cells.fault != Cells::Fault::none || !(cells.ended || window_.ends_file())) break;
      if (cells.filled > 0 && layout.known == 0) {
        layout.known =
            std::ranges::count_if(cells.texts, [&](const std::string& cell) { return records_.reads(name_of(cell)); });
        if (layout.known > 0 || rows == 0) {
          layout.cells = cells.texts.size();
          layout.spaced = cells.has_space && std::ranges::all_of(cells.texts, [](const auto& cell) {
                            return without_padding(cell) == cell;
                          });
        }
        if (layout.known > 0) {
          layout.header_line = line;
          layout.titled = rows == 0 || (widest_above == 1 && cells.filled > 1);
        }
        widest_above = std::max(widest_above, cells.filled);
      }
      layout.spaced = layout.spaced && cells.spaced;
      rows += cells.filled > 0 ? 1 : 0;
      line += std::ranges::count(text.substr(0, cells.length), '\n');
      text.remove_prefix(cells.length);
    }
    return layout;
  }

  // A header of one cell tells no separator. Each line is then one cell, since a spreadsheet that separates with
  // semicolons leaves commas unquoted.
  Layout find_layout() {
    std::string separators{no_separator, ',', ';', '\t', '|'};
    if (const std::optional<char> declared = take_declared_separator()) separators = {*declared};
    const auto merit = [](const Layout& layout) {
      return std::tuple(layout.known > 0, layout.titled, -layout.header_line, layout.known, layout.cells);
    };
    std::vector<Layout> layouts;
    for (const char separator : separators) {
      const Layout spaced = try_dialect({separator, /*spaced=*/true});
      layouts.push_back(spaced.spaced ? spaced : try_dialect({separator}));
    }
    return std::ranges::max(layouts, {}, merit);
  }

  // Excel takes a first line such as "sep=;" for this.
  std::optional<char> take_declared_separator() {
    const std::string_view line = window_.text().substr(0, window_.text().find('\n'));
    const std::string_view hint = line.substr(line.starts_with('"') ? 1 : 0);
    if (hint.size() < 5 || settings::lower_case(hint.substr(0, 4)) != "sep=") return std::nullopt;
    if (hint.find_first_not_of(std::string{hint[4], '"', ' '}, 5) != hint.npos) return std::nullopt;
    const char separator = hint[4];
    window_.skip(line.size());
    return separator;
  }

  // A column without a name is left out, such as the index that pandas writes first.
  void name_columns() {
    std::set<std::string> seen;
    for (size_t column = 0; column < cells_.width; ++column) {
      const std::string& name = names_.emplace_back(name_of(cells_.texts[column]));
      std::string& key = keys_.emplace_back();
      if (name.empty()) continue;
      if (seen.insert(name).second) {
        append_quoted(key, name);
        key += ':';
      } else if (records_.reads(name)) {
        window_.refuse(line_, fmt::format(R"(the header has the column "{}" twice; rename or remove one)", name));
      }
    }
  }

  // As where files were joined. In a single column, that word may as well be a text.
  bool repeats_header() const {
    return names_.size() > 1 && cells_.width == names_.size() &&
           std::equal(names_.begin(), names_.end(), cells_.texts.begin(), [&](const auto& name, const auto& cell) {
             return cell.size() < 2 * name.size() + 8 && name == name_of(cell);
           });
  }

  // Goes on to the next row that is not empty.
  bool read_cells() {
    do {
      cells_ = split_row(window_.text(), dialect_);
      while (!cells_.ended && std::ssize(window_.text()) <= most_line_bytes && window_.extend()) {
        cells_ = split_row(window_.text(), dialect_);
      }
      if (window_.text().empty()) return false;
      line_ = window_.line();
      require_sound_row();
      window_.skip(cells_.length);
    } while (cells_.filled == 0);
    return true;
  }

  void require_sound_row() const {
    const std::string_view text = window_.text().substr(0, cells_.length);
    const bool whole = cells_.ended || window_.ends_file();
    if (!whole || std::ssize(text) > most_line_bytes) {
      window_.refuse(line_, fmt::format("the row is longer than {}, or a quote in it is never closed; split or mend it",
                                        format_bytes(most_line_bytes)));
    }
    require_utf8(text, window_.path(), line_);
    if (cells_.fault == Cells::Fault::none) return;
    if (cells_.fault == Cells::Fault::too_many) {
      window_.refuse(line_, fmt::format("the row has more than {} cells; is this a table?", most_cells));
    }
    const std::string fault =
        cells_.fault == Cells::Fault::open_quote
            ? "is never closed"
            : fmt::format("is closed on line {} before the cell ends", line_ + std::ranges::count(text, '\n'));
    window_.refuse(line_, fmt::format("the quote that opens cell {} {}; put the whole cell in quotes, and write each "
                                      "quote within it twice",
                                      cells_.texts.size(), fault));
  }

  TextWindow window_;
  const RecordReader& records_;
  Dialect dialect_;
  Cells cells_;       // the row that was read last
  int64_t line_ = 0;  // on which that starts
  std::vector<std::string> names_;
  std::vector<std::string> keys_;  // each name as JSON, with its colon, or empty for a column that is left out
};

}  // namespace

std::unique_ptr<RowReader> open_csv(const std::filesystem::path& path, const RecordReader& records) {
  return std::make_unique<CsvRows>(path, records);
}

}  // namespace braid
