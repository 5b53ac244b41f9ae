#include "data/source_files.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/ranges.h>
#include <fnmatch.h>

#include "core/check.h"
#include "data/cache.h"
#include "data/file_roles.h"
#include "io/folders.h"
#include "io/json.h"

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

/// The files that a file, a folder or a glob stands for, sorted. Folders are searched to any depth, without hidden
/// entries, runs, caches and the folder `skipped`. A name that exists is never taken for a pattern, so paths need no
/// escapes. Throws DataError if there is no file.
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

// In the order in which a source falls back on them, if it has nothing better.
enum class Use : std::uint8_t { data, other_split, description, leftover, validation };

struct Candidate {
  fs::path path;
  Use use = Use::data;
  std::optional<InputFile> inspected;
};

std::vector<Candidate> find_candidates(const std::string& source, const fs::path& skipped) {
  std::vector<Candidate> candidates;
  std::set<fs::path> listed;
  for (fs::path& path : find_files(source, skipped)) {
    if (path.extension() == ".idx") path.replace_extension(".bin");
    if (listed.insert(path).second) candidates.push_back({path});
  }
  return candidates;
}

fs::path common_folder(const std::vector<Candidate>& candidates) {
  fs::path folder = candidates.front().path.parent_path();
  for (const Candidate& candidate : candidates) {
    while (std::ranges::mismatch(folder, candidate.path).in1 != folder.end()) folder = folder.parent_path();
  }
  return folder;
}

Use use_of(const fs::path& file, const fs::path& root, const SourceOptions& options) {
  std::error_code reported_when_opened;
  if (options.validation && options.validation->contains(fs::canonical(file, reported_when_opened))) {
    return Use::validation;
  }
  const FileRole role = role_of(file, root);
  if (role == FileRole::description) return Use::description;
  return role == (options.trains ? FileRole::held_out_split : FileRole::training_split) ? Use::other_split : Use::data;
}

// Hugging Face's save_to_disk() lists its shards in state.json. Other Arrow files there are what map() has cached, or
// shards of an earlier save, and would repeat the rows.
void mark_leftovers(std::vector<Candidate>& candidates) {
  std::vector<Candidate*> leftovers;
  std::map<fs::path, std::set<std::string>> shards;  // by folder
  for (Candidate& candidate : candidates) {
    if (candidate.path.extension() != ".arrow") continue;
    const auto [listed, is_new] = shards.try_emplace(candidate.path.parent_path());
    auto& [folder, names] = *listed;
    if (is_new && is_present(folder / "state.json")) {
      const JsonField files = JsonField::load(folder / "state.json")["_data_files"];
      for (const JsonField& file : files.is_list() ? files.items() : std::vector<JsonField>()) {
        const std::string name = file["filename"].text();
        require<DataError>(is_present(folder / name), "{} lacks {}, which its state.json lists; copy or save it again",
                           folder.string(), name);
        names.insert(name);
      }
    }
    if (!names.empty() && !names.contains(candidate.path.filename())) leftovers.push_back(&candidate);
  }
  if (leftovers.size() == candidates.size()) return;  // a glob asks for just these
  for (Candidate* leftover : leftovers) leftover->use = Use::leftover;
}

// A folder such as train/ is one split, whatever words its files' names hold, unless one of them names that split
// again.
bool is_one_split(const fs::path& root, const std::vector<Candidate>& candidates, bool trains) {
  const FileRole wanted = trains ? FileRole::training_split : FileRole::held_out_split;
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  return std::ranges::all_of(root.filename().string(), is_letter) && role_of(root, root.parent_path()) == wanted &&
         std::ranges::none_of(candidates, [&](const Candidate& file) { return role_of(file.path, root) == wanted; });
}

// Inspects the files that are taken, and no others, which may have any format.
void choose(std::vector<Candidate>& candidates, const DataConfig& data) {
  const auto take = [&](Use use) {
    for (Candidate& candidate : candidates) {
      if (candidate.use == use) candidate.inspected = inspect_file(candidate.path, data);
    }
  };
  const auto has_data = [](const Candidate& file) { return file.inspected && file.inspected->bytes > 0; };
  const auto marks_data_set = [](const Candidate& file) {
    if (file.inspected) return file.inspected->format != InputFormat::text;
    return file.use != Use::description && is_named_as_records(file.path);
  };
  take(Use::data);
  for (const Use use : {Use::other_split, Use::description}) {
    if (std::ranges::any_of(candidates, has_data) && std::ranges::any_of(candidates, marks_data_set)) return;
    take(use);
  }
}

std::string describe_left_out(const std::vector<Candidate>& candidates, const fs::path& root, bool trains) {
  constexpr size_t most_named = 20;
  std::map<Use, std::vector<std::string>> names;
  for (const Candidate& candidate : candidates) {
    if (!candidate.inspected) names[candidate.use].push_back(candidate.path.lexically_relative(root));
  }
  std::vector<std::string> groups;
  for (auto& [use, files] : names) {
    const std::string more = files.size() > most_named ? fmt::format(" and {} more", files.size() - most_named) : "";
    files.resize(std::min(files.size(), most_named));
    const std::string_view reason = use == Use::validation    ? "in data.validation"
                                    : use == Use::description ? "description or metadata"
                                    : use == Use::leftover    ? "not in state.json"
                                    : trains                  ? "a held-out split"
                                                              : "the training split";
    groups.push_back(fmt::format("{}{} ({})", fmt::join(files, ", "), more, reason));
  }
  return fmt::format("{}", fmt::join(groups, "; "));
}

}  // namespace

SourceFiles list_source(const std::string& source, const SourceOptions& options) {
  const bool is_prefix = !is_present(source) && is_present(source + ".idx");
  std::vector<Candidate> candidates = find_candidates(is_prefix ? source + ".idx" : source, options.skipped);
  const fs::path root = common_folder(candidates);
  const bool names_a_file = is_prefix || (is_present(source) && !is_folder(source));
  if (!names_a_file) {
    const bool one_split = is_one_split(root, candidates, options.trains);
    for (Candidate& candidate : candidates) {
      candidate.use = use_of(candidate.path, root, options);
      if (one_split && candidate.use == Use::other_split) candidate.use = Use::data;
    }
    mark_leftovers(candidates);
  }
  const auto has = [&](Use use) { return std::ranges::count(candidates, use, &Candidate::use) > 0; };
  require<DataError>(
      !has(Use::validation) || has(Use::data) || has(Use::other_split),
      "{} has no data but that of data.validation; give other validation data, or a fraction such as 0.05", source);
  choose(candidates, options.data);

  SourceFiles listed;
  if (const std::string names = describe_left_out(candidates, root, options.trains); !names.empty()) {
    listed.left_out = fmt::format("{} leaves out {}", source, names);
  }
  std::vector<InputFile>& files = listed.files;
  for (Candidate& candidate : candidates) {
    if (!candidate.inspected || candidate.inspected->bytes == 0) continue;
    files.push_back(std::move(*candidate.inspected));
    require<DataError>(files.back().has_tokens() == files.front().has_tokens(),
                       "{} has both text and token files ({} and {}); choose one kind with a glob, such as *.bin",
                       source, files.front().path.string(), files.back().path.string());
  }
  return listed;
}

}  // namespace braid
