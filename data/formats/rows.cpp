#include "data/formats/rows.h"

#include <dlfcn.h>

#include "core/check.h"
#include "data/formats/arrow/module.h"
#include "data/formats/text_rows.h"
#include "io/binary.h"
#include "io/folders.h"

namespace braid {
namespace {

// Arrow's libraries take 68 MB, so only a run that has such a file loads them. They then stay.
std::unique_ptr<RowReader> open_with_arrow(const InputFile& file, const RecordReader& records) {
  const bool is_parquet = file.format == InputFormat::parquet;
  const std::string what = fmt::format("{} is {} table", file.path.string(), is_parquet ? "a Parquet" : "an Arrow");
  const auto places = places_of_module(this_binary(), "braid/libbraid_arrow.so");
  const auto module = std::ranges::find_if(places, is_present);
  require<DataError>(module != places.end(),
                     "{}, but this Braid was built without Arrow: there is no {}. Run scripts/build -DBRAID_ARROW=ON, "
                     "which fetches it, or save the data as JSON Lines",
                     what, places.front().string());
  void* const library = dlopen(module->c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = library != nullptr ? dlsym(library, "braid_open_table") : nullptr;
  if (entry == nullptr) {
    fail<DataError>("{}, but Braid's module for Arrow cannot be loaded: {}. Build or install Braid again", what,
                    dlerror());
  }
  const TableRequest request{file.path, is_parquet, [&](std::string_view column) { return records.reads(column); },
                             most_line_bytes};
  std::unique_ptr<RowReader> rows(reinterpret_cast<decltype(&braid_open_table)>(entry)(BRAID_ARROW_INTERFACE, request));
  require<DataError>(rows != nullptr, "{}, but {} comes from another build of Braid. Build both together", what,
                     module->string());
  return rows;
}

bool has_lines(const InputFile& file) { return file.format == InputFormat::json || file.format == InputFormat::csv; }

}  // namespace

std::unique_ptr<RowReader> open_rows(const InputFile& file, const RecordReader& records) {
  if (!has_lines(file)) return open_with_arrow(file, records);
  return file.format == InputFormat::json ? open_json(file.path) : open_csv(file.path, records);
}

void read_row(const Row& row, const InputFile& file, const RecordReader& records,
              const std::function<void(const Record&)>& use) {
  require_utf8(row.json, file.path, row.number);
  try {
    use(records.read(row.json));
  } catch (const DataError& error) {
    fail<DataError>("{}:{}{}: {}", file.path.string(), has_lines(file) ? "" : " row ", row.number, error.what());
  }
}

}  // namespace braid
