#include "braid/data/dataset.h"

#include <cmath>

#include "braid/core/check.h"
#include "braid/data/find_files.h"
#include "braid/data/samples.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using Sources = std::vector<std::string>;

constexpr int64_t synthetic_training_tokens = int64_t{1} << 50;  // more than any run reads
constexpr int64_t synthetic_validation_samples = 16;

bool is_synthetic(const Sources& sources) { return sources.size() == 1 && sources.front() == synthetic_source; }

std::string describe(const Sources& sources) {
  return sources.size() == 1 ? sources.front() : fmt::format("{} and {} more", sources.front(), sources.size() - 1);
}

std::vector<TokenFile> inspect_files(const Config& config, const Sources& sources) {
  std::vector<TokenFile> files;
  for (const std::string& source : sources) {
    const size_t first = files.size();
    // The run's own folder may lie within the data, and changes while ranks look at it.
    for (fs::path& path : find_files(source, config.output)) {
      TokenFile file(std::move(path));
      if (file.size() == 0) continue;
      files.push_back(std::move(file));
      require<DataError>(files.back().is_text() == files[first].is_text(),
                         "{} has both text and token files ({} and {}); choose one kind with a glob, such as *.bin",
                         source, files[first].path().string(), files.back().path().string());
    }
  }
  return files;
}

TokenRun open_files(const Config& config, const std::string& key, const Sources& sources, int64_t vocab) {
  try {
    std::vector<TokenFile> files = inspect_files(config, sources);
    const bool has_text = std::ranges::any_of(files, &TokenFile::is_text);
    const auto stream = std::make_shared<FileStream>(std::move(files), vocab);
    return {stream, {0, stream->size()}, has_text};
  } catch (const DataError& error) {
    fail<DataError>("{}: {}", config.locate(key), error.what());
  }
}

TokenRun synthesize(const Config& config, std::string_view purpose, int64_t tokens, int64_t vocab) {
  return {std::make_shared<SyntheticStream>(RandomSequence(config.train.seed, purpose), tokens, vocab), {0, tokens}};
}

// A fraction is taken out of `train`.
std::optional<TokenRun> open_validation(const Config& config, TokenRun& train, int64_t vocab) {
  const DataConfig& data = config.data;
  if (is_synthetic(data.validation) || (data.validation_fraction && is_synthetic(data.train))) {
    return synthesize(config, "synthetic validation", synthetic_validation_samples * data.seq_len + 1, vocab);
  }
  if (data.validation_fraction) {
    const int64_t end = train.tokens.end;
    train.tokens.end -= std::llround(*data.validation_fraction * static_cast<double>(end));
    return TokenRun{train.stream, {train.tokens.end, end}};
  }
  if (data.validation.empty()) return std::nullopt;
  return open_files(config, "data.validation", data.validation, vocab);
}

}  // namespace

Datasets open_datasets(const Config& config, int64_t vocab) {
  const DataConfig& data = config.data;
  require<ConfigError>(!data.train.empty(), "{} is missing; set it to the data's path", config.locate("data.train"));
  require<ConfigError>(data.seq_len > 0, "{} is missing; set it to a sample's length", config.locate("data.seq_len"));
  TokenRun train = is_synthetic(data.train) ? synthesize(config, "synthetic training", synthetic_training_tokens, vocab)
                                            : open_files(config, "data.train", data.train, vocab);
  const std::optional<TokenRun> validation = open_validation(config, train, vocab);
  require<DataError>(train.tokens.size() > data.seq_len,
                     "{}: {} has {} tokens{}, but one sample takes {}; add data or lower data.seq_len",
                     config.locate("data.train"), describe(data.train), train.tokens.size(),
                     data.validation_fraction ? " beside the validation fraction" : "", data.seq_len + 1);
  if (validation && validation->tokens.size() < 2) {
    fail<DataError>("{}: {} has {} tokens, but a prediction takes 2; give more data", config.locate("data.validation"),
                    data.validation_fraction ? "this fraction of " + describe(data.train) : describe(data.validation),
                    validation->tokens.size());
  }
  Datasets datasets{.has_text = train.has_text || (validation && validation->has_text)};
  datasets.train =
      training_samples(train, data.seq_len, data.shuffle ? std::optional(config.train.seed) : std::nullopt);
  if (validation) datasets.validation = validation_samples(*validation, data.seq_len);
  return datasets;
}

}  // namespace braid
