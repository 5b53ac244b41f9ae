#pragma once

// What Braid and its module for Parquet and Arrow know of each other. Only the module sees Arrow's library.

#include <filesystem>
#include <functional>
#include <string_view>

#include "data/formats/row_reader.h"

namespace braid {

struct TableRequest {
  std::filesystem::path path;
  bool is_parquet = false;  ///< Otherwise it is Arrow's IPC format, as a file or as a stream.
  /// Asked while the table is opened. Other columns are not read, and are null in every row.
  std::function<bool(std::string_view column)> reads;
  int64_t most_row_bytes = 0;
};

}  // namespace braid

/// The module's entry point. The caller owns the result, which is null unless its BRAID_ARROW_INTERFACE is the
/// module's, as C++ objects pass between them. Throws DataError.
extern "C" [[gnu::visibility("default")]] braid::RowReader* braid_open_table(const char* interface,
                                                                             const braid::TableRequest& request);
