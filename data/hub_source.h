#pragma once

#include <braid/data/progress.h>
#include "data/source_files.h"

namespace braid {

/// list_source() for a source that may be on the hub. There the files are chosen by their names in the revision's
/// listing, whatever else the cache holds, and only those are downloaded. Throws a DataError that shows the choices
/// where a repository or a folder has several subsets, or where the same rows come in several formats.
SourceFiles fetch_source(const std::string& source, const SourceOptions& options, const OnDataProgress& progress);

}  // namespace braid
