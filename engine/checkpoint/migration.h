#pragma once

#include "engine/checkpoint/checkpoint.h"

namespace braid {

/// Braid 0.1.0 wrote manifests without a `dtype`, and beside them the tokenizer's files and the context length as they
/// were before training. This derives what it left out from the run's configuration, and changes nothing in `folder`.
void migrate(CheckpointInfo& info, const std::filesystem::path& folder);

}  // namespace braid
