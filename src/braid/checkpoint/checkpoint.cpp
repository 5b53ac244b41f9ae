#include "braid/checkpoint/checkpoint.h"

#include <set>

#include "braid/checkpoint/checksum.h"
#include "braid/checkpoint/folders.h"
#include "braid/checkpoint/manifest.h"
#include "braid/checkpoint/safetensors.h"
#include "braid/core/check.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

fs::path final_folder(const fs::path& run, int64_t step) { return run / "checkpoints" / fmt::format("step-{}", step); }

/// All ranks know this name without talking. A save that was killed leaves the folder, and the next one reuses it.
fs::path partial_folder(const fs::path& run, int64_t step) {
  return run / "checkpoints" / fmt::format(".step-{}.partial", step);
}

void require_new(const fs::path& folder) {
  require<ConfigError>(!is_present(folder), "{}: this checkpoint exists and is never overwritten; set another `output`",
                       folder.string());
}

/// Returns the checksum.
std::string write_values(SafetensorsWriter& writer, const ShardEntry& entry, std::vector<float>& buffer) {
  Checksum checksum;
  for (int64_t begin = 0; begin < entry.box.count(); begin += piece_values) {
    const Range run{begin, std::min(begin + piece_values, entry.box.count())};
    buffer.resize(run.size());
    entry.fetch(run, buffer);
    checksum.add(std::as_bytes(std::span(buffer)));
    writer.append(buffer);
  }
  return checksum.text();
}

/// Checks that the folder has these shards, and removes whatever else an earlier attempt left there.
void keep_only(const fs::path& folder, const std::vector<ShardFile>& shards) {
  std::set<std::string> names;
  for (const ShardFile& shard : shards) {
    require(names.insert(shard.file).second, "two ranks wrote {}", shard.file);
    require<ConfigError>(is_present(folder / shard.file),
                         "{}: another rank's shard is not here; put `output` on a file system that all ranks share",
                         (folder / shard.file).string());
    const SafetensorsFile file(folder / shard.file);
    for (const StoredBox& stored : shard.boxes) file.require_entry(stored.name(), stored.shape());
  }
  for (const std::string& name : list_folder(folder)) {
    if (!names.contains(name)) remove_tree(folder / name);
  }
}

}  // namespace

std::string write_shard(const fs::path& run, int64_t step, int rank, std::span<const ShardEntry> entries) {
  require_new(final_folder(run, step));
  ShardFile shard{.file = fmt::format("rank-{:05}.safetensors", rank)};
  std::vector<const ShardEntry*> sources;
  std::vector<NamedShape> header;
  for (const ShardEntry& entry : entries) {
    if (entry.box.rows.empty() || entry.box.columns.empty()) continue;
    sources.push_back(&entry);
    shard.boxes.push_back({entry.state, entry.tensor, entry.box});
    header.push_back({shard.boxes.back().name(), shard.boxes.back().shape()});
  }

  const fs::path path = partial_folder(run, step) / shard.file;
  make_folders(path.parent_path());
  remove_tree(path);
  try {
    SafetensorsWriter writer(path, header, DType::f32);
    std::vector<float> buffer;
    for (size_t index = 0; index < sources.size(); ++index) {
      shard.boxes[index].checksum = write_values(writer, *sources[index], buffer);
    }
    writer.finish();
  } catch (...) {
    std::error_code ignored;
    fs::remove(path, ignored);  // the disk may be full
    throw;
  }
  return format_receipt(shard);
}

fs::path commit_checkpoint(const fs::path& run, const CheckpointInfo& info, std::span<const std::string> receipts) {
  const fs::path partial = partial_folder(run, info.step);
  fs::path folder = final_folder(run, info.step);
  require_new(folder);

  Manifest manifest{.info = info};
  for (const std::string& receipt : receipts) manifest.shards.push_back(parse_receipt(receipt));
  const std::string fault = coverage_fault(manifest);
  require(fault.empty(), "{}: cannot commit the checkpoint: {}", folder.string(), fault);
  keep_only(partial, manifest.shards);

  for (const auto& [name, content] : info.tokenizer.files) {
    require(std::ranges::count(tokenizer_file_names, name) > 0, "{} is not a tokenizer's file", name);
    write_new_file(partial / name, content);
    manifest.tokenizer_files[name] = checksum_of(content);
  }
  write_new_file(partial / manifest_name, format_manifest(manifest));
  flush_folder(partial);
  move_to_new(partial, folder);
  flush_folder(folder.parent_path());
  flush_folder(run / ".");  // the first checkpoint also created checkpoints/
  return folder;
}

}  // namespace braid
