#pragma once

#include "models/families/llama.h"

namespace braid {

// What later Qwens take over.

Family qwen2_family();

/// `arch` and `head_size` are the family's name and its default, which is zero where it follows from the other keys.
ModelShape read_qwen_config(const JsonField& root, std::string arch, int64_t head_size);

}  // namespace braid
