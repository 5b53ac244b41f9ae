#pragma once

#include "models/family.h"

namespace braid {

// Most families are Llamas with a few differences. Such a family starts from this record and changes those.

Family llama_family();

/// `defaults` is as for config_json::read_usual_keys(), and names the family.
ModelShape read_llama_config(const JsonField& root, const ModelShape& defaults);
void write_llama_config(const ModelShape& shape, nlohmann::json& root);

}  // namespace braid
