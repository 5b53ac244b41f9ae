#pragma once

// Every container of records gives rows of JSON, so that what a record means is decided in one place, record.h. One
// thread takes the rows out of a file, and any thread may then read them.

#include <functional>
#include <memory>

#include "data/formats/input_file.h"
#include "data/formats/record.h"
#include "data/formats/row_reader.h"

namespace braid {

/// `file` has records. `records` tells which columns matter.
std::unique_ptr<RowReader> open_rows(const InputFile& file, const RecordReader& records);

/// Gives `use` the record in a row of `file`. Every DataError, also one from `use`, starts with the file and the row.
void read_row(const Row& row, const InputFile& file, const RecordReader& records,
              const std::function<void(const Record&)>& use);

}  // namespace braid
