#include "data/formats/json_lines.h"

#include "core/check.h"
#include "io/text_file.h"

namespace braid {

void parse_records(std::string_view lines, const std::filesystem::path& path, int64_t first_line,
                   const std::function<void(const Record&)>& use) {
  for (int64_t number = first_line; !lines.empty(); ++number) {
    std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    line = without_byte_order_mark(line);  // files that were joined keep their marks
    if (line.find_first_not_of(" \t") == line.npos) continue;
    if (std::ssize(line) <= most_line_bytes) require_utf8(line, path, number);
    try {
      use(RecordReader().read(line));
    } catch (const DataError& error) {
      fail<DataError>("{}:{}: {}", path.string(), number, error.what());
    }
  }
}

}  // namespace braid
