#include "data/find_files.h"

#include <algorithm>

#include <fnmatch.h>

#include "core/check.h"
#include "data/cache.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

bool is_pattern(const fs::path& name) { return name.native().find_first_of("*?[") != std::string::npos; }

// A broken link counts and a locked folder throws, so that both are reported and not passed over.
bool has_entry(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

bool same_folder(const fs::path& first, const fs::path& second) {
  std::error_code missing;
  return fs::equivalent(first, second, missing);
}

bool is_run(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / "metrics.jsonl", unreadable) && fs::exists(folder / "config.yaml", unreadable);
}

// As in a shell, only a pattern that starts with a dot matches hidden names.
Paths entries_matching(const fs::path& folder, const fs::path& pattern, const fs::path& skipped) {
  Paths entries;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    if (fnmatch(pattern.c_str(), entry.filename().c_str(), FNM_PERIOD) == 0 && !same_folder(entry, skipped) &&
        !is_run(entry) && entry.filename().native().find(cache_mark) == std::string::npos) {
      entries.push_back(entry);
    }
  }
  return entries;
}

// Adds `path` and all below it. A link back to a folder in `above` is not followed.
void walk(const fs::path& path, const fs::path& skipped, Paths& above, Paths& found) {
  if (!fs::is_directory(path)) {
    found.push_back(path);
    return;
  }
  if (std::ranges::any_of(above, [&](const fs::path& folder) { return same_folder(folder, path); })) return;
  found.push_back(path);
  above.push_back(path);
  for (const fs::path& entry : entries_matching(path, "*", skipped)) walk(entry, skipped, above, found);
  above.pop_back();
}

Paths walk(const Paths& roots, const fs::path& skipped) {
  Paths above;
  Paths found;
  for (const fs::path& root : roots) walk(root, skipped, above, found);
  return found;
}

Paths expand(const fs::path& source, const fs::path& skipped) {
  Paths matches{source.root_path()};
  for (const fs::path& name : source.relative_path()) {
    if (name.empty()) continue;
    if (name == "**") {
      matches = walk(matches, skipped);
      continue;
    }
    Paths next;
    for (const fs::path& folder : matches) {
      if (!fs::is_directory(folder)) continue;
      if (has_entry(folder / name)) {
        next.push_back(folder / name);
      } else if (is_pattern(name)) {
        for (fs::path& entry : entries_matching(folder, name, skipped)) next.push_back(std::move(entry));
      }
    }
    matches = std::move(next);
  }
  return matches;
}

}  // namespace

Paths find_files(const fs::path& source, const fs::path& skipped) {
  try {
    const Paths matches = expand(fs::absolute(source), skipped);
    require<DataError>(!matches.empty(),
                       "{} {}; a relative path starts at the configuration's folder, or on the command line at the "
                       "working folder",
                       source.string(), is_pattern(source) ? "matches no file" : "does not exist");
    Paths files = walk(matches, skipped);
    std::erase_if(files, [](const fs::path& path) { return fs::is_directory(path); });
    std::sort(files.begin(), files.end());
    files.erase(std::unique(files.begin(), files.end()), files.end());
    require<DataError>(!files.empty(), "{} holds no files, other than hidden ones; put the data there",
                       source.string());
    return files;
  } catch (const fs::filesystem_error& error) {
    fail<DataError>("{}: cannot read: {}", (error.path1().empty() ? source : error.path1()).string(),
                    error.code().message());
  }
}

}  // namespace braid
