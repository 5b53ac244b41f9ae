#pragma once

#include <filesystem>
#include <functional>

#include "data/formats/record.h"

namespace braid {

/// Calls `use` for each of `lines` that is not blank. They are part of a file, and every DataError, also one from
/// `use`, starts with that and the line.
void parse_records(std::string_view lines, const std::filesystem::path& path, int64_t first_line,
                   const std::function<void(const Record&)>& use);

}  // namespace braid
