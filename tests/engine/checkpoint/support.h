#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/stored_model.h"

namespace braid::test {

/// A value that tells its state, tensor and place. All are exact in fp32.
float marked_value(const std::string& state, const GlobalTensor& tensor, int64_t row, int64_t column);
std::vector<float> marked_values(const std::string& state, const GlobalTensor& tensor, const Box& box);
ShardEntry marked_entry(const std::string& state, const GlobalTensor& tensor, const Box& box);

/// A matrix, a transposed matrix and a vector of two elements, with every other field set too.
CheckpointInfo small_info(int64_t step = 7);

/// Cuts each tensor into two halves of columns and each half into runs, as tensor parallelism and ZeRO do. The runs
/// go to all ranks but the last, which has no box. Returns the draft.
std::filesystem::path write_marked_shards(const std::filesystem::path& run, const CheckpointInfo& info, int ranks,
                                          const std::vector<std::string>& states = {"weights", "velocity"});
std::filesystem::path save_marked(const std::filesystem::path& run, const CheckpointInfo& info, int ranks = 4);

/// The tensors that Transformers saves for a shape.
std::vector<GlobalTensor> tensors_of(const ModelShape& shape);
/// Saves a model's weights as step 1 of a run, from three ranks.
void save_model(const StoredModel& model, const std::filesystem::path& run);

std::vector<float> read_box(const StoredModel& model, const GlobalTensor& tensor, const Box& box);
/// Every box that is not empty.
std::vector<Box> all_boxes(const GlobalTensor& tensor);

/// The bytes of a safetensors file.
std::string safetensors_bytes(const std::string& header, const std::string& data);
/// Replaces the first `from` in a file.
void edit_file(const std::filesystem::path& file, const std::string& from, const std::string& to);
/// Wraps an action so that, while it runs, no file can grow past 100 bytes.
std::function<void()> on_full_disk(std::function<void()> action);

}  // namespace braid::test
