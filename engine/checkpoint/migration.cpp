#include "engine/checkpoint/migration.h"

#include <braid/core/error.h>
#include "data/encoder.h"
#include "engine/checkpoint/stored_model.h"
#include "io/folders.h"

namespace braid {
namespace {

DType dtype_of_source(const ModelConfig& model) {
  try {
    const bool published = loads_weights(model) && is_present(model.from / "config.json");
    return published ? StoredModel::open(model.from)->read_dtype() : DType::f32;
  } catch (const DataError&) {
    return DType::f32;  // the source has lost its weights, and this type loses nothing
  }
}

TokenizerInfo trained_tokenizer(const TokenizerInfo& stored, Config config, const std::filesystem::path& folder) {
  config.data.tokenizer = folder.string();
  try {
    const Encoder encoder = Encoder::of(config);
    return as_trained(stored, encoder, config.data.chat_template || knows_chat_template(*encoder.tokenizer()));
  } catch (const DataError&) {
    return stored;  // Braid cannot run this tokenizer, so the run read token files
  } catch (const ConfigError&) {
    return stored;  // it lacks a token that a key names, so the run never used that key
  }
}

}  // namespace

void migrate(CheckpointInfo& info, const std::filesystem::path& folder) {
  const Config config = parse_config(info.config, folder.string());
  if (!info.shape) return;
  info.shape->positions = std::max(info.shape->positions, config.data.seq_len);
  info.dtype = dtype_of_source(config.model);
  if (info.tokenizer.files.contains("tokenizer.json"))
    info.tokenizer = trained_tokenizer(info.tokenizer, config, folder);
}

}  // namespace braid
