#include "data/source_files.h"

#include <map>

#include <fmt/ranges.h>

#include "core/check.h"
#include "data/file_role.h"
#include "data/find_files.h"
#include "io/folders.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// In the order in which a source falls back on them, if it has nothing better.
enum class Use : std::uint8_t { data, other_split, description, validation };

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

// A folder such as train/ is one split, whatever words its files' names hold, unless one of them names that split
// again.
bool is_one_split(const fs::path& root, const std::vector<Candidate>& candidates, bool trains) {
  const FileRole wanted = trains ? FileRole::training_split : FileRole::held_out_split;
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  return std::ranges::all_of(root.filename().string(), is_letter) && role_of(root, root.parent_path()) == wanted &&
         std::ranges::none_of(candidates, [&](const Candidate& file) { return role_of(file.path, root) == wanted; });
}

// Inspects the files that are taken, and no others, which may have any format.
void choose(std::vector<Candidate>& candidates) {
  const auto take = [&](Use use) {
    for (Candidate& candidate : candidates) {
      if (candidate.use == use) candidate.inspected = inspect_file(candidate.path);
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
  }
  const auto has = [&](Use use) { return std::ranges::count(candidates, use, &Candidate::use) > 0; };
  require<DataError>(
      !has(Use::validation) || has(Use::data) || has(Use::other_split),
      "{} has no data but that of data.validation; give other validation data, or a fraction such as 0.05", source);
  choose(candidates);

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
