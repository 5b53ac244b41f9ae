#include "engine/checkpoint/hugging_face.h"

#include <cstring>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/hub/model_files.h"
#include "io/folders.h"
#include "io/json.h"
#include "models/config_json.h"
#include "models/family.h"

namespace braid {
namespace {

constexpr int64_t size_limit = 1 << 20;
constexpr std::array special_id_keys{"bos_token_id", "eos_token_id", "pad_token_id"};

const Family& read_family(const JsonField& type) {
  if (const Family* family = type.present() ? find_family(type.text()) : nullptr) return *family;
  std::string known;
  for (const Family& family : families()) known.append(known.empty() ? "" : ", ").append(family.name);
  type.refuse("Braid reads only these: " + known);
}

/// Settings that change what a model of any family computes.
void refuse_variants(const JsonField& root, const Family& family) {
  for (const JsonField& field : {root["quantization_config"], root["compression_config"]}) {
    if (field.present()) field.refuse("Braid does not read quantised models; use the unquantised original");
  }
  const JsonField code = root["auto_map"]["AutoModelForCausalLM"];
  // The class may follow the name of the repository that has it.
  const bool adopted = code.is_text() && !family.adopted_code.empty() && code.text().ends_with(family.adopted_code);
  if (code.present() && !adopted) config_json::unsupported(code, "a model's own Python code");
  const JsonField pruned = root["pruned_heads"];
  if (pruned.present() && !pruned.members().empty()) config_json::unsupported(pruned, "pruned heads");
  config_json::require_flag(root["is_causal"], true, "bidirectional attention");
}

std::vector<int64_t> read_special_ids(const JsonField& field, const std::string& key, const Family& family) {
  if (field.missing() && family.special_ids.contains(key)) return {family.special_ids.at(key)};
  if (!field.present()) return {};
  std::vector<int64_t> ids;
  for (const JsonField& item : field.is_list() ? field.items() : std::vector{field}) {
    ids.push_back(item.integer(std::numeric_limits<int64_t>::min()));
  }
  return ids;
}

}  // namespace

HuggingFaceConfig read_hugging_face_config(const std::filesystem::path& file) {
  const JsonField root = JsonField::load(file, size_limit);
  const Family& family = read_family(root["model_type"]);
  const bool multimodal = root["model_type"].text() == family.multimodal_name;
  const JsonField text = multimodal ? root["text_config"] : root;
  for (const JsonField& section : {root, text}) refuse_variants(section, family);
  HuggingFaceConfig config{.shape = family.read_config(text), .multimodal = multimodal};
  config.shape.tie_embeddings = config_json::flag_or(root["tie_word_embeddings"], config.shape.tie_embeddings);
  if (const JsonField file = root["transformers_weights"]; file.present()) {
    config.weights_file = file.text();
    const bool safetensors = file.text().ends_with(".safetensors") || file.text().ends_with(".safetensors.index.json");
    if (!safetensors || !is_plain_name(file.text()))
      file.refuse("must name a safetensors file or index in the same folder");
  }
  if (const JsonField others = root["configuration_files"]; others.present())
    others.refuse("then Transformers reads another file than this; copy that one over it");
  for (const char* key : special_id_keys) {
    for (const int64_t id : read_special_ids(root[key].present() ? root[key] : text[key], key, family)) {
      // Published models say "none" with -1, or keep a default that lies past their small vocabulary.
      if (Range{0, config.shape.vocab}.contains(id)) config.special_ids[key].push_back(id);
    }
  }
  return config;
}

std::string format_hugging_face_config(const HuggingFaceConfig& config, DType dtype) {
  const Family& family = family_of(config.shape);
  nlohmann::json root = {{"model_type", family.name}, {"architectures", nlohmann::json::array({family.model_class})}};
  family.write_config(config.shape, root);
  root["dtype"] = root["torch_dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
  for (const char* key : special_id_keys) root[key] = nullptr;  // left out, it would be the family's default
  for (const auto& [key, ids] : config.special_ids) {
    root[key] = ids.size() == 1 ? nlohmann::json(ids.front()) : nlohmann::json(ids);
  }
  return root.dump(2) + "\n";
}

std::string format_weight_index(const std::map<std::string, std::string>& files, int64_t total_bytes) {
  nlohmann::json root;
  root["metadata"]["total_size"] = total_bytes;
  root["weight_map"] = files;
  return root.dump(2) + "\n";
}

namespace {

namespace fs = std::filesystem;

constexpr int64_t index_limit = 16 << 20;
constexpr int64_t index_bytes_a_layer = 2 << 10;

/// Older versions of Transformers saved the causal mask and RoPE's frequencies, which follow from the configuration.
bool is_buffer(std::string_view name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") || name.ends_with("rotary_emb.inv_freq");
}

/// A tensor's name without the "model." that some versions of Transformers put before the parts of a multimodal model.
std::string_view within_multimodal(std::string_view name) {
  return name.starts_with("model.") ? name.substr(std::string_view("model.").size()) : name;
}

[[noreturn]] void fail_without_weights(const fs::path& folder) {
  const std::vector<std::string> names = list_folder(folder);
  for (const std::string& name : names) {
    require<DataError>(!name.ends_with(".safetensors"),
                       "{}: there is {}, but neither {} nor {}; download the rest of the model, or rename its one file",
                       folder.string(), name, weights_file_name, weight_index_name);
  }
  for (const std::string& name : names) {
    require<DataError>(!name.starts_with("pytorch_model") || !name.ends_with(".bin"),
                       "{}: the weights are in PyTorch's pickle format, and Braid reads only safetensors; download "
                       "those, or convert the model with Transformers' from_pretrained and save_pretrained",
                       (folder / name).string());
  }
  fail<DataError>("{}: the folder has no weights ({}); to train this shape from scratch, set `model.init: random`",
                  folder.string(), weights_file_name);
}

/// The one file with all weights, or the index. Transformers looks for them in this order.
std::string first_file(const fs::path& folder, const HuggingFaceConfig& config) {
  if (!config.weights_file.empty()) return config.weights_file;
  if (is_present(folder / weights_file_name)) return weights_file_name;
  if (!is_present(folder / weight_index_name)) fail_without_weights(folder);
  return weight_index_name;
}

/// The files with the tensors, given that first one.
std::set<std::string> files_named_by(const fs::path& first, const HuggingFaceConfig& config, bool must_be_present) {
  if (first.extension() == ".safetensors") return {first.filename()};
  const JsonField index = JsonField::load(first, index_limit + index_bytes_a_layer * config.shape.layers);
  std::set<std::string> names;
  for (const auto& [tensor, file] : index["weight_map"].members()) {
    if (!is_plain_name(file.text())) file.refuse("must name a file in the same folder");
    if (names.insert(file.text()).second && must_be_present && !is_present(first.parent_path() / file.text())) {
      file.refuse("that file is missing; download the rest of the model");
    }
  }
  return names;
}

}  // namespace

void fetch_weights(const fs::path& model, const OnDataProgress& progress) {
  if (!is_hub_address(model.native())) return;
  hub::Snapshot snapshot(hub::parse_address(model), progress);
  const fs::path folder = snapshot.path_of(snapshot.address().path);
  refuse_adapter(folder);
  const HuggingFaceConfig config = read_hugging_face_config(folder / "config.json");
  const std::string first = hub::fetch_first_weights(
      snapshot, config.weights_file.empty() ? std::vector<std::string>{weights_file_name, weight_index_name}
                                            : std::vector{config.weights_file});
  hub::fetch_shards(snapshot, files_named_by(snapshot.path_of(first), config, /*must_be_present=*/false));
}

std::vector<int64_t> stored_shape(const GlobalTensor& tensor) {
  if (tensor.vector) return {tensor.rows};
  if (tensor.transposed) return {tensor.columns, tensor.rows};
  return {tensor.rows, tensor.columns};
}

void refuse_adapter(const fs::path& folder) {
  const fs::path file = folder / "adapter_config.json";
  require<DataError>(
      !is_present(file),
      "{}: Braid does not read adapters; merge it with PEFT's merge_and_unload() and save that to another "
      "folder, or move this file away to take the weights without it",
      file.string());
}

HuggingFaceWeights::HuggingFaceWeights(fs::path folder, const HuggingFaceConfig& config)
    : folder_(std::move(folder)),
      tied_(config.shape.tie_embeddings),
      multimodal_(config.multimodal),
      prefix_(family_of(config.shape).weight_prefix),
      embedding_name_(family_of(config.shape).embedding) {
  refuse_adapter(folder_);
  for (const std::string& name :
       files_named_by(folder_ / first_file(folder_, config), config, /*must_be_present=*/true))
    add_file(name);
  // Of two tied tensors, some tools keep the head.
  if (tied_ && !locations_.contains(embedding_name_) && locations_.contains(output_head_name)) {
    locations_.emplace(embedding_name_, locations_.at(output_head_name));
    locations_.erase(output_head_name);
  }
}

void HuggingFaceWeights::add_file(const std::string& file_name) {
  const auto file = std::make_shared<const SafetensorsFile>(folder_ / file_name);
  for (const auto& [name, entry] : file->entries()) {
    if (is_buffer(name)) continue;
    std::string full_name = name;
    if (multimodal_) {
      const std::string_view inner = within_multimodal(name);
      const std::string part(inner.substr(0, inner.find('.')));
      if (part == "vision_tower" || part == "multi_modal_projector") {
        ++left_out_[part];
        continue;
      }
      if (part == "language_model" && inner != part) full_name = inner.substr(part.size() + 1);
    }
    if (full_name != output_head_name && !full_name.starts_with(prefix_)) full_name.insert(0, prefix_);
    const auto [place, added] = locations_.emplace(full_name, Location{file, name});
    require<DataError>(added, "{}: {} is also stored as {} in {}; keep only one", file->path().string(), name,
                       place->second.name, place->second.file->path().filename().string());
  }
}

const HuggingFaceWeights::Location& HuggingFaceWeights::locate(const GlobalTensor& tensor) const {
  const auto found = locations_.find(tensor.name);
  require<DataError>(found != locations_.end(), "{}: the weights lack {}; check that config.json belongs to them",
                     folder_.string(), tensor.name);
  return found->second;
}

DType HuggingFaceWeights::dtype() const {
  std::map<DType, int64_t> values{{DType::f32, 0}};
  for (const auto& [name, location] : locations_) {
    const SafetensorsFile::Entry& entry = location.file->entries().at(location.name);
    const DType dtype = entry.dtype == "BF16" ? DType::bf16 : entry.dtype == "F16" ? DType::f16 : DType::f32;
    values[dtype] += entry.bytes.size() / size_of(dtype);
  }
  return std::ranges::max_element(values, {}, [](const auto& count) { return count.second; })->first;
}

std::vector<std::string> HuggingFaceWeights::notes() const {
  if (left_out_.empty()) return {};
  std::vector<std::string> parts;
  parts.reserve(left_out_.size());
  for (const auto& [part, count] : left_out_) parts.push_back(fmt::format("{} of {}", counted(count, "tensor"), part));
  return {fmt::format("model: only the text part is trained and exported, without {}", fmt::join(parts, " and "))};
}

void HuggingFaceWeights::require_exactly(std::span<const GlobalTensor> tensors) const {
  std::set<std::string> needed;
  for (const GlobalTensor& tensor : tensors) {
    const Location& location = locate(tensor);
    location.file->require_entry(location.name, stored_shape(tensor));
    needed.insert(tensor.name);
    if (tied_ && tensor.name == embedding_name_ && locations_.contains(output_head_name)) {
      require_head_equals(tensor);
      needed.insert(output_head_name);
    }
  }
  for (const auto& [name, location] : locations_) {
    require<DataError>(needed.contains(name),
                       "{}: the model has no place for {}; check that config.json belongs to these weights",
                       location.file->path().string(), location.name);
  }
}

void HuggingFaceWeights::require_head_equals(const GlobalTensor& embedding) const {
  GlobalTensor head = embedding;
  head.name = output_head_name;
  const int64_t step = std::max<int64_t>(1, piece_values / embedding.columns);
  std::vector<float> ours;
  std::vector<float> theirs;
  for (int64_t top = 0; top < embedding.rows; top += step) {
    const Box box = whole(embedding).intersect({{top, top + step}, {0, embedding.columns}});
    ours.resize(box.count());
    theirs.resize(box.count());
    read(embedding, box, ours);
    read(head, box, theirs);
    require<DataError>(std::memcmp(ours.data(), theirs.data(), ours.size() * sizeof(float)) == 0,
                       "{}: config.json ties {} to {}, but their values differ; set tie_word_embeddings to false there",
                       folder_.string(), output_head_name, embedding.name);
  }
}

void HuggingFaceWeights::read(const GlobalTensor& tensor, const Box& box, std::span<float> values) const {
  require(std::ssize(values) == box.count(), "{}: the buffer does not fit the box", tensor.name);
  const auto& [file, name] = locate(tensor);
  const SafetensorsFile::Entry& entry = file->require_entry(name, stored_shape(tensor));
  const Destination to{values.data(), box.columns.size()};
  if (tensor.transposed && !tensor.vector) return file->read(entry, {box.columns, box.rows}, to.transposed());
  file->read(entry, box, to);
}

}  // namespace braid
