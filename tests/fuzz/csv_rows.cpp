// A table is refused, or else all its samples can be read. Any text comes back as it was from a cell in quotes.

#include <nlohmann/json.hpp>

#include "data/formats/text_rows.h"
#include "tests/fuzz/samples.h"

void braid::fuzz::run(std::string_view input) {
  read_samples(write_file("data.csv", input));

  if (find_broken_utf8(input) != input.npos || input.find_first_of({"\r\0", 2}) != input.npos) return;
  std::string table = "id;text\n1;\"";
  for (const char byte : input) table.append(byte == '"' ? 2 : 1, byte);
  const RecordReader records;
  const auto rows = open_csv(write_file("quoted.csv", table + "\"\n"), records);
  Row row;
  require(rows->next(row) && nlohmann::json::parse(row.json)["text"] == std::string(input), "the cell has changed");
  require(!rows->next(row), "the cell has become several rows");
}
