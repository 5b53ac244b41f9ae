#pragma once

#include <cstdint>
#include <filesystem>

#include "braid/core/dtype.h"

namespace braid {

/// Writes a run's newest checkpoint, or one given checkpoint, as a Hugging Face folder in fp32 or bf16.
/// `out` must be new or empty. Holds only a few MiB of the model at a time.
void export_model(const std::filesystem::path& run, const std::filesystem::path& out, DType dtype = DType::f32);

/// The same, starting another safetensors file whenever one would hold more than `file_bytes` of weights.
void export_model(const std::filesystem::path& run, const std::filesystem::path& out, DType dtype,
                  std::int64_t file_bytes);

}  // namespace braid
