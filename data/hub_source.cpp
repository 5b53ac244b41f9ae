#include "data/hub_source.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/ranges.h>

#include "config/spelling.h"
#include "core/check.h"
#include "data/file_roles.h"
#include "data/hub/snapshot.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using RepositoryPaths = std::vector<std::string>;

fs::path without_compression(fs::path file) {
  if (file.extension() == ".gz" || file.extension() == ".zst" || file.extension() == ".zstd") file.replace_extension();
  return file;
}

/// A file that is not here yet has only its name to tell its format by.
std::string format_by_name(const std::string& file) {
  return settings::lower_case(without_compression(file).extension().native());
}

bool is_named_as_table_or_tokens(const std::string& file) {
  constexpr std::array formats{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".npy", ".bin"};
  return std::ranges::count(formats, format_by_name(file)) > 0;
}

/// The split in a name that the hub's tools give, such as train_sft in train_sft-00000-of-00003.parquet.
std::string split_in_name(const fs::path& file) {
  constexpr std::string_view shard = "-00000";
  const std::string name = file.filename();
  const size_t of = name.find("-of-");
  const bool is_shard = of != name.npos && of > shard.size() && name[of - shard.size()] == '-';
  return is_shard ? name.substr(0, of - shard.size()) : "";
}

std::string name_some(std::vector<std::string> names) {
  constexpr size_t most_named = 8;
  const std::string more = names.size() > most_named ? fmt::format(" and {} more", names.size() - most_named) : "";
  names.resize(std::min(names.size(), most_named));
  return fmt::format("{}{}", fmt::join(names, ", "), more);
}

/// Narrows what an address matches down to the data that it stands for.
class HubSelection {
 public:
  HubSelection(const hub::Snapshot& snapshot, const SourceOptions& options)
      : snapshot_(snapshot), address_(snapshot.address()), options_(options) {
    // A Megatron pair goes by its .bin, also if its prefix or its index is named.
    const hub::Listing& listing = snapshot.files();
    std::string named = address_.path;
    if (named.ends_with(".idx")) named.resize(named.rfind('.'));
    if (!listing.contains(named) && listing.contains(named + ".idx")) named += ".bin";
    if (listing.contains(named)) {
      files_ = {named};
      return;
    }
    require_listing();
    std::set<fs::path> matches;  // in the order that they would have on disk
    for (fs::path file : hub::find_matches(listing, address_.path)) {
      if (file.extension() != ".idx" || listing.contains(file.replace_extension(".bin"))) matches.insert(file);
    }
    files_.assign(matches.begin(), matches.end());
    require<DataError>(!files_.empty(), "{} matches no file; the repository has {}", address_.text(),
                       name_some(hub::find_matches(listing, "")));
    narrow();
  }

  const RepositoryPaths& files() const { return files_; }
  std::string left_out() const {
    return left_out_.empty() ? "" : fmt::format("{} leaves out {}", address_.text(), fmt::join(left_out_, "; "));
  }

 private:
  void require_listing() const {
    try {
      snapshot_.require_listing();
    } catch (const DataError& error) {
      fail<DataError>(
          "the cache has files of this repository, but only the list of its files tells what {} stands for: {}",
          address_.text(), error.what());
    }
  }

  // A glob says which files it wants. A repository or a folder does not, so it gives only what is plainly one split.
  void narrow() {
    const bool is_glob = address_.path.find_first_of("*?[") != std::string::npos;
    keep("description or metadata", [&](const std::string& file) { return role(file) != FileRole::description; });
    keep("cached by map()", [&](const std::string& file) { return !is_cached_by_map(file); });
    if (address_.path.ends_with('*')) keep("not data", is_named_as_table_or_tokens);
    if (!is_glob) {
      const bool has_data = keep("not data", is_named_as_table_or_tokens) ||
                            keep("not data", [](const std::string& file) { return format_by_name(file) == ".txt"; });
      require<DataError>(has_data || !address_.path.empty(),
                         "{} has no data in a format that Braid reads, but only {}. The hub converts many such "
                         "repositories: try @refs/convert/parquet. To read any file as text, name it with a glob.",
                         address_.text(), name_some(files_));
    }
    keep_split(is_glob);
    if (options_.validation) {
      require<DataError>(
          keep("in data.validation",
               [&](const std::string& file) { return !options_.validation->contains(snapshot_.real_path_of(file)); }),
          "{} has no data but that of data.validation; give other validation data, or a fraction such as 0.05",
          address_.text());
    }
    if (!is_glob) require_one_subset();
    require_one_format(is_glob);
  }

  void keep_split(bool is_glob) {
    root_ = fs::path(files_.front()).parent_path();
    for (const fs::path file : files_) {
      while (std::ranges::mismatch(root_, file).in1 != root_.end()) root_ = root_.parent_path();
    }
    const FileRole wanted = options_.trains ? FileRole::training_split : FileRole::held_out_split;
    const FileRole other = options_.trains ? FileRole::held_out_split : FileRole::training_split;
    const auto is_wanted = [&](const std::string& file) { return role(file) == wanted; };
    // A folder such as train/ is one split, whatever other words its files' names hold.
    if (role_of(root_.filename(), "") == wanted && std::ranges::none_of(files_, is_wanted)) return;
    if (is_glob || !keep("other splits", is_wanted))
      keep("other splits", [&](const std::string& file) { return role(file) != other; });
    if (is_glob || options_.trains || !is_wanted(files_.front())) return;
    keep("the test split", [&](const std::string& file) {
      return settings::lower_case(fs::path(file).lexically_relative(root_).native()).find("test") == std::string::npos;
    });
  }

  // Subsets lie in folders of their own, as main/ and socratic/ do, or are splits such as train_sft and train_gen.
  // Folders below that of a split are only its parts, and so are all below a folder that the address names.
  void require_one_subset() const {
    std::set<std::string> folders;
    std::set<std::string> splits;
    for (const fs::path file : files_) {
      fs::path folder = root_;
      for (const fs::path& name : file.parent_path().lexically_relative(root_)) {
        if (name == ".") continue;
        folder /= name;
        if (role_of(name, "") != FileRole::data) break;
      }
      if (address_.path.empty() || role(file) != FileRole::data) folders.insert(folder.empty() ? "*.*" : folder);
      if (const std::string split = split_in_name(file); role_of(split, "") != FileRole::data)
        splits.insert(file.parent_path() / (split + "-*"));
    }
    const std::set<std::string>& choices = folders.size() > 1 ? folders : splits;
    require<DataError>(choices.size() <= 1, "{} has several subsets: {}. Name one, as in {}, or take all with {}",
                       address_.text(), name_some({choices.begin(), choices.end()}),
                       choices.empty() ? "" : address_.with_path(*choices.begin()).text(), below("**"));
  }

  // Under a glob, only files that differ in nothing but their endings are taken for copies.
  void require_one_format(bool is_glob) const {
    std::map<std::string, std::string> firsts;
    for (const std::string& file : files_) {
      const std::string& same_name = firsts.emplace(without_compression(file).replace_extension(), file).first->second;
      const bool is_other_format = !is_glob && format_by_name(file) != format_by_name(files_.front());
      const bool is_copy =
          same_name != file && is_named_as_table_or_tokens(file) && is_named_as_table_or_tokens(same_name);
      const std::string& twin = is_copy ? same_name : files_.front();
      require<DataError>(!is_copy && !is_other_format,
                         "{} has data in several formats, such as {} and {}, which may hold the same rows. Name the "
                         "files that you want, as in {}",
                         address_.text(), twin, file,
                         address_.with_path(root_ / ("**/*" + fs::path(twin).extension().string())).text());
    }
  }

  /// Leaves out the files that fail the test, unless all do. Returns whether any passed.
  template <class Test>
  bool keep(std::string_view reason, const Test& passes) {
    const auto failed = std::ranges::stable_partition(files_, passes);
    if (failed.size() == files_.size()) return false;
    if (!failed.empty()) left_out_.push_back(fmt::format("{} ({})", name_some({failed.begin(), failed.end()}), reason));
    files_.erase(failed.begin(), failed.end());
    return true;
  }

  // Beside the shards of a save_to_disk(), these repeat the rows.
  bool is_cached_by_map(const fs::path& file) const {
    return file.extension() == ".arrow" && file.filename().native().starts_with("cache-") &&
           snapshot_.files().contains(file.parent_path() / "state.json");
  }

  FileRole role(const std::string& file) const { return role_of(file, root_); }
  std::string below(const char* glob) const { return address_.with_path(fs::path(address_.path) / glob).text(); }

  const hub::Snapshot& snapshot_;
  const HubAddress& address_;
  const SourceOptions& options_;
  RepositoryPaths files_;
  fs::path root_;  // the deepest folder that holds all the data, below which names tell the splits apart
  std::vector<std::string> left_out_;
};

}  // namespace

SourceFiles fetch_source(const std::string& source, const SourceOptions& options, const OnDataProgress& progress) {
  if (!is_hub_address(source)) return list_source(source, options);
  const HubAddress address = hub::parse_address(source);
  require<DataError>(address.is_dataset || !address.path.empty(),
                     "{} is the address of a model; that of a data set is hf://datasets/{}", source,
                     address.repository);
  hub::Snapshot snapshot(address, progress);
  const HubSelection selection(snapshot, options);
  RepositoryPaths needed = selection.files();
  for (fs::path file : selection.files()) {
    if (file.extension() == ".bin" && snapshot.files().contains(file.replace_extension(".idx"))) needed.push_back(file);
  }
  snapshot.fetch(needed);

  SourceFiles listed{.left_out = selection.left_out()};
  std::vector<InputFile>& files = listed.files;
  for (const std::string& name : selection.files()) {
    std::ranges::move(list_source(snapshot.path_of(name), options).files, std::back_inserter(files));
    if (files.empty() || files.back().has_tokens() == files.front().has_tokens()) continue;
    fail<DataError>("{} has both text and token files, such as {}; choose one kind with a glob", source, name);
  }
  return listed;
}

}  // namespace braid
