#include "braid/engine/job_tokenizer.h"

#include "braid/checkpoint/history.h"
#include "braid/core/check.h"
#include "braid/core/folders.h"
#include "braid/data/encoder.h"

namespace braid {

namespace fs = std::filesystem;

JobTokenizer::JobTokenizer(Config config, const StoredModel* stored) : config_(std::move(config)), stored_(stored) {
  if (config_.data.tokenizer && !is_bytes()) given_ = std::make_shared<const Encoder>(Encoder::of(config_));
}

bool JobTokenizer::is_bytes() const {
  return config_.data.tokenizer ? config_.data.tokenizer == byte_tokenizer : !stored_ || !stored_->has_tokenizer();
}

std::optional<int64_t> JobTokenizer::given_vocab() const {
  return given_ ? std::optional(given_->vocab()) : std::nullopt;
}

Encoder JobTokenizer::encoder() const {
  if (given_) return *given_;
  if (is_bytes()) return Encoder::of(config_);
  const fs::path& from = config_.model.from;
  const fs::path folder = is_present(from / "config.json") ? from : find_checkpoint(from).value_or(from);
  require<ConfigError>(is_present(folder / "tokenizer.json"),
                       "{}: the data is text, but {} has its tokenizer in another form than tokenizer.json. Set "
                       "data.tokenizer to one, or to bytes if the model is meant to read bytes.",
                       config_.locate("data.train"), folder.string());
  Config own = config_;
  own.data.tokenizer = folder.string();
  return Encoder::of(own);
}

TokenizerInfo JobTokenizer::info() const {
  if (config_.data.tokenizer == byte_tokenizer) return {};
  TokenizerInfo models = stored_ ? stored_->read_tokenizer() : TokenizerInfo{};
  if (config_.data.eos_token && !is_bytes()) {  // generation must stop at the token that was trained
    std::vector<int64_t>& ends = models.special_ids["eos_token_id"];
    const int64_t chosen = encoder().eos().value();
    if (std::ranges::count(ends, chosen) == 0) ends.push_back(chosen);
  }
  if (!given_) return models;

  const Tokenizer& tokenizer = *given_->tokenizer();
  TokenizerInfo info;
  for (const std::string_view name : tokenizer_file_names) {
    const fs::path file = name == "tokenizer.json" ? tokenizer.path() : tokenizer.path().parent_path() / name;
    if (is_present(file)) info.files.emplace(name, File::open(file).read_all());
  }
  if (info.files == models.files) return models;
  if (const std::optional<int32_t> eos = given_->eos()) info.special_ids["eos_token_id"] = {*eos};
  if (const std::vector<int32_t> prefix = tokenizer.prefix_ids(); !prefix.empty()) {
    info.special_ids["bos_token_id"] = {prefix.front()};
  }
  return info;
}

}  // namespace braid
