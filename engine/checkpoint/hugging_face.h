#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include <braid/config/model_shape.h>
#include <braid/data/progress.h>
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/tokenizer_info.h"

namespace braid {

/// What Braid keeps of a config.json.
struct HuggingFaceConfig {
  ModelShape shape;
  std::map<std::string, std::vector<int64_t>> special_ids;  ///< As in TokenizerInfo. All lie within the vocabulary.
  std::string weights_file;  ///< `transformers_weights`, which replaces the usual names. Never written.
  bool multimodal = false;   ///< The shape is that of the folder's text part. Never written.
};

/// Missing keys take Transformers' defaults. Throws a DataError for any setting that Braid would compute differently.
HuggingFaceConfig read_hugging_face_config(const std::filesystem::path& file);

/// A config.json that Transformers 4 and 5 read alike.
std::string format_hugging_face_config(const HuggingFaceConfig& config, DType dtype);

/// A model.safetensors.index.json, given each tensor's file.
std::string format_weight_index(const std::map<std::string, std::string>& files, int64_t total_bytes);

inline constexpr const char* weights_file_name = "model.safetensors";
inline constexpr const char* weight_index_name = "model.safetensors.index.json";

/// The shape that a tensor has in Hugging Face's files.
std::vector<int64_t> stored_shape(const GlobalTensor& tensor);

/// Throws a DataError for a folder with a PEFT adapter, which Transformers would apply to the weights.
void refuse_adapter(const std::filesystem::path& folder);

/// For a model at a pinned hf:// address whose config.json is fetched, downloads the files that HuggingFaceWeights
/// will open, and no other form of the weights. It does nothing for a folder.
void fetch_weights(const std::filesystem::path& model, const OnDataProgress& progress);

/// The tensors in a Hugging Face folder, under the names that save_pretrained gives them today.
class HuggingFaceWeights {
 public:
  /// Reads the index and all headers. Throws if the folder has no weights.
  HuggingFaceWeights(std::filesystem::path folder, const HuggingFaceConfig& config);

  /// As StoredModel's.
  DType dtype() const;
  std::vector<std::string> notes() const;
  void require_exactly(std::span<const GlobalTensor> tensors) const;
  void read(const GlobalTensor& tensor, const Box& box, std::span<float> values) const;

 private:
  struct Location {
    std::shared_ptr<const SafetensorsFile> file;
    std::string name;  // as that file spells it
  };

  void add_file(const std::string& file_name);
  const Location& locate(const GlobalTensor& tensor) const;
  void require_head_equals(const GlobalTensor& embedding) const;

  std::filesystem::path folder_;
  bool tied_;
  bool multimodal_;
  std::string prefix_;  // of all names but the head's
  std::string embedding_name_;
  std::map<std::string, Location> locations_;
  std::map<std::string, int64_t>
      left_out_;  // the number of tensors in each part of a multimodal model that is not text
};

}  // namespace braid
