#pragma once

#include <cstdint>
#include <string>

#include <arrow/type_fwd.h>

namespace braid {

/// Appends one value of a valid array as JSON. A struct's null members are left out, since they only fill up a schema
/// that was merged from all rows. Throws a DataError, which does not say where the value is, if JSON cannot hold it or
/// a list takes `json` past `most_bytes`.
void append_value(std::string& json, const arrow::Array& array, int64_t index, int64_t most_bytes);

}  // namespace braid
