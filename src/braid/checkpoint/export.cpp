#include "braid/checkpoint/export.h"

#include <unistd.h>

#include "braid/checkpoint/checkpoint_reader.h"
#include "braid/checkpoint/history.h"
#include "braid/checkpoint/hugging_face_config.h"
#include "braid/checkpoint/hugging_face_weights.h"
#include "braid/core/check.h"
#include "braid/core/folders.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr int64_t default_file_bytes = 5'000'000'000;
constexpr int64_t least_transposed_columns = 128;  // fewer would read the shards a few bytes at a time

/// Collects files out of sight and then makes them the content of `out`. Without publish(), it leaves nothing.
class StagedFolder {
 public:
  /// An existing folder may be a mount point or somebody's working folder, so it is filled, not replaced.
  explicit StagedFolder(const fs::path& out) : out_(fs::absolute(out)), fills_(is_present(out)) {
    if (!out_.has_filename()) out_ = out_.parent_path();
    if (fills_) {
      require<ConfigError>(is_folder(out), "{}: not a folder; export to a new or empty folder", out.string());
      const std::vector<std::string> names = list_folder(out);
      if (!names.empty()) {
        fail<ConfigError>("{}: the folder is not empty (it has {}); export to a new or empty folder", out.string(),
                          names.front());
      }
    }
    require_writable(out, "export");
    path_ = (fills_ ? out_ : out_.parent_path()) / fmt::format(".{}.{}.partial", out_.filename().string(), getpid());
    remove_tree(path_);
    make_folders(path_);
  }
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  ~StagedFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
    for (const std::string& name : moved_) fs::remove(out_ / name, ignored);
  }

  const fs::path& path() const { return path_; }

  void publish() {
    flush_folder(path_);
    if (fills_) {
      std::vector<std::string> names = list_folder(path_);
      std::ranges::stable_partition(names, [](const std::string& name) { return name != "config.json"; });
      for (const std::string& name : names) {  // until the last, no reader takes the folder for a model
        move_to_new(path_ / name, out_ / name);
        moved_.push_back(name);
      }
      moved_.clear();
    } else {
      move_to_new(path_, out_);
    }
    flush_folder(path_.parent_path());
  }

 private:
  fs::path out_;
  bool fills_;
  fs::path path_;
  std::vector<std::string> moved_;
};

void copy_tensor(const StoredModel& model, const GlobalTensor& tensor, SafetensorsWriter& writer) {
  std::vector<float> values;
  if (!tensor.transposed) {
    for (int64_t begin = 0; begin < tensor.count(); begin += piece_values) {
      for (const Box& box : boxes_of_run(whole(tensor), {begin, std::min(begin + piece_values, tensor.count())})) {
        values.resize(box.count());
        model.read(tensor, box, values);
        writer.append(values);
      }
    }
    return;
  }
  const int64_t step = std::max(least_transposed_columns, piece_values / tensor.rows);
  std::vector<float> turned;
  for (int64_t left = 0; left < tensor.columns; left += step) {
    const int64_t width = std::min(step, tensor.columns - left);
    values.resize(tensor.rows * width);
    turned.resize(values.size());
    model.read(tensor, {{0, tensor.rows}, {left, left + width}}, values);
    for (int64_t row = 0; row < tensor.rows; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        turned[column * tensor.rows + row] = values[row * width + column];
      }
    }
    writer.append(turned);
  }
}

void write_weights(const CheckpointReader& checkpoint, const fs::path& folder, DType dtype, int64_t file_bytes) {
  std::vector<std::vector<GlobalTensor>> groups;
  int64_t group_bytes = 0;
  int64_t total_bytes = 0;
  for (const GlobalTensor& tensor : checkpoint.info().tensors) {
    const int64_t bytes = tensor.count() * size_of(dtype);
    if (groups.empty() || group_bytes + bytes > file_bytes) {
      groups.emplace_back();
      group_bytes = 0;
    }
    groups.back().push_back(tensor);
    group_bytes += bytes;
    total_bytes += bytes;
  }

  std::map<std::string, std::string> files;
  for (size_t index = 0; index < groups.size(); ++index) {
    const std::string name = groups.size() == 1
                                 ? weights_file_name
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", index + 1, groups.size());
    std::vector<NamedShape> header;
    for (const GlobalTensor& tensor : groups[index]) {
      header.push_back({tensor.name, stored_shape(tensor)});
      files[tensor.name] = name;
    }
    SafetensorsWriter writer(folder / name, header, dtype);
    for (const GlobalTensor& tensor : groups[index]) copy_tensor(checkpoint, tensor, writer);
    writer.finish();
  }
  if (groups.size() > 1) write_new_file(folder / weight_index_name, format_weight_index(files, total_bytes));
}

}  // namespace

void export_model(const fs::path& run, const fs::path& out, DType dtype) {
  export_model(run, out, dtype, default_file_bytes);
}

void export_model(const fs::path& run, const fs::path& out, DType dtype, int64_t file_bytes) {
  require<ConfigError>(dtype == DType::f32 || dtype == DType::bf16, "cannot export as {}; choose fp32 or bf16",
                       name_of(dtype));
  require<ConfigError>(!out.empty(), "the export's folder has an empty name; give a new or empty folder");
  require<DataError>(is_folder(run), "{}: no such folder; give a run's folder or one checkpoints/step-N", run.string());
  const std::optional<fs::path> folder = find_checkpoint(run);
  require<DataError>(folder.has_value(),
                     "{}: no checkpoint here; give a run that has saved a checkpoint, or one checkpoints/step-N",
                     run.string());
  const CheckpointReader checkpoint(*folder);
  const ModelShape& shape = checkpoint.shape();

  StagedFolder staged(out);
  checkpoint.verify();
  const TokenizerInfo tokenizer = checkpoint.read_tokenizer();
  write_weights(checkpoint, staged.path(), dtype, file_bytes);
  for (const auto& [name, content] : tokenizer.files) write_new_file(staged.path() / name, content);
  write_new_file(staged.path() / "config.json", format_hugging_face_config({shape, tokenizer.special_ids}, dtype));
  staged.publish();
}

}  // namespace braid
