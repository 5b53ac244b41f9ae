// JSON is refused, or else all its samples can be read. An array of objects gives the rows that a parser finds in it.

#include <nlohmann/json.hpp>

#include "data/formats/text_rows.h"
#include "io/json.h"
#include "tests/fuzz/samples.h"

void braid::fuzz::run(std::string_view input) {
  using nlohmann::json;
  const std::filesystem::path file = write_file("data.json", input);
  read_samples(file);

  if (find_deep_nesting(input) || input.find('\0') != input.npos) return;
  const json whole = json::parse(input, nullptr, /*allow_exceptions=*/false);
  if (!whole.is_array() || !std::ranges::all_of(whole, &json::is_object)) return;
  json found = json::array();
  const auto rows = open_json(file);
  for (Row row; rows->next(row);) found.push_back(json::parse(row.json));
  require(found == whole, "the rows are not the array's");
}
