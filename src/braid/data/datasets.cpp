#include "braid/data/datasets.h"

#include <cmath>

#include "braid/core/check.h"
#include "braid/core/text.h"
#include "braid/data/corpus.h"
#include "braid/data/order.h"
#include "braid/data/packing.h"

namespace braid {
namespace {

using PathTexts = std::vector<std::string>;

constexpr int64_t synthetic_training_tokens = int64_t{1} << 50;  // more than any run reads
constexpr int64_t synthetic_validation_samples = 16;

// What is read as one stream: all of a key's paths, or one of a mixture.
struct Source {
  std::string key;
  std::string name;
  std::vector<InputFile> files;
};
using Sources = std::vector<Source>;

bool is_synthetic(const PathTexts& paths) { return paths.size() == 1 && paths.front() == synthetic_source; }

template <class Predicate>
bool any_file(const Sources& sources, const Predicate& predicate) {
  return std::ranges::any_of(sources,
                             [&](const Source& source) { return std::ranges::any_of(source.files, predicate); });
}

template <class Action>
auto naming_key(const Config& config, const std::string& key, const Action& action) {
  try {
    return action();
  } catch (const DataError& error) {
    fail<DataError>("{}: {}", config.locate(key), error.what());
  }
}

Sources list_sources(const Config& config, const std::string& key, const PathTexts& paths, bool apart) {
  Sources sources;
  if (is_synthetic(paths)) return sources;
  for (const std::string& path : paths) {
    if (apart || sources.empty()) {
      sources.push_back(
          {key, apart || paths.size() == 1 ? path : fmt::format("{} and {} more", path, paths.size() - 1)});
    }
    // The run's own folder may lie within the data, and changes while ranks look at it.
    std::ranges::move(naming_key(config, key, [&] { return inspect_source(path, config.output); }),
                      std::back_inserter(sources.back().files));
  }
  return sources;
}

bool has_target(const Dataset& samples) {
  for (int64_t sample = 0; sample < samples.size(); ++sample) {
    if (samples.target_count(sample) > 0) return true;
  }
  return false;
}

std::filesystem::path cache_folder(const Config& config) {
  return !config.data.cache_dir.empty() || config.output.empty() ? config.data.cache_dir : config.output / "cache";
}

class Opener {
 public:
  Opener(const Config& config, int64_t vocab, const DataOptions& options)
      : config_(config),
        data_(config.data),
        vocab_(vocab),
        cache_(cache_folder(config), std::chrono::duration<double>(config.parallel.timeout_s), options.progress),
        train_sources_(list_sources(config, "data.train", data_.train, !data_.train_weights.empty())),
        validation_sources_(list_sources(config, "data.validation", data_.validation, /*apart=*/false)) {
    const auto is_text = [](const InputFile& file) { return !file.has_tokens(); };
    result_.has_text = any_file(train_sources_, is_text) || any_file(validation_sources_, is_text);
    if (result_.has_text) encoder_ = options.make_encoder ? options.make_encoder() : Encoder::of(config);
    const bool has_answers =
        any_file(train_sources_.empty() ? validation_sources_ : train_sources_, &InputFile::has_answers);
    result_.packing = data_.packing.value_or(has_answers ? Packing::documents : Packing::stream);
  }

  Datasets open() {
    if (is_synthetic(data_.train))
      add_training(synthesize("synthetic training", (synthetic_training_tokens - 1) / data_.seq_len));
    if (is_synthetic(data_.validation) || (data_.validation_fraction && is_synthetic(data_.train))) {
      validation_.push_back(synthesize("synthetic validation", synthetic_validation_samples));
    }
    for (const Source& source : train_sources_) open_training(source);
    for (const Source& source : validation_sources_) {
      const Corpus corpus = open_files(source);
      add_validation(source, source.name, corpus, {0, corpus.stream->size()});
    }
    if (!data_.validation_weights.empty()) {
      result_.notes.emplace_back("data.validation: its weights have no effect, since each token is scored once");
    }
    result_.train = train_.size() == 1 ? std::move(train_.front()) : mix(std::move(train_), data_.train_weights);
    if (!validation_.empty()) result_.validation = concatenate(std::move(validation_));
    return std::move(result_);
  }

 private:
  std::unique_ptr<Dataset> synthesize(std::string_view purpose, int64_t samples) const {
    const int64_t tokens = samples * data_.seq_len + 1;
    const RandomSequence random(config_.train.seed, purpose);
    return stream_samples({std::make_shared<SyntheticStream>(random, tokens, vocab_), {0, tokens}}, data_.seq_len);
  }

  Corpus open_files(const Source& source) {
    return naming_key(config_, source.key, [&] { return open_corpus(source.files, encoder_, vocab_, cache_); });
  }

  void open_training(const Source& source) {
    const Corpus corpus = open_files(source);
    const int64_t size = corpus.stream->size();
    const int64_t held_out = std::llround(data_.validation_fraction.value_or(0) * static_cast<double>(size));
    Range tokens{0, size - held_out};
    if (result_.packing == Packing::stream) {
      require<DataError>(tokens.size() > data_.seq_len,
                         "{}: {} has {} tokens{}, but one sample takes {}; add data or lower data.seq_len",
                         config_.locate(source.key), source.name, tokens.size(),
                         data_.validation_fraction ? " beside the validation fraction" : "", data_.seq_len + 1);
      tokens.end -= (tokens.size() - 1) % data_.seq_len;
    }
    add_training(cut(source.key, source, source.name, corpus, tokens));
    if (data_.validation_fraction)
      add_validation(source, "this fraction of " + source.name, corpus, {size - held_out, size});
  }

  void add_training(std::unique_ptr<Dataset> pass) {
    const RandomSequence order(config_.train.seed, "data order");
    const RandomSequence own = train_.empty() ? order : order.branch(train_.size());
    train_.push_back(repeat(std::move(pass), data_.shuffle ? std::optional(own) : std::nullopt));
  }

  void add_validation(const Source& source, const std::string& name, const Corpus& corpus, Range tokens) {
    require<DataError>(tokens.size() >= 2, "{}: {} has {} tokens, but a prediction takes 2; give more data",
                       config_.locate("data.validation"), name, tokens.size());
    validation_.push_back(cut("data.validation", source, name, corpus, tokens));
  }

  std::unique_ptr<Dataset> cut(const std::string& key, const Source& source, const std::string& name,
                               const Corpus& corpus, Range tokens) {
    const TokenRun run{corpus.stream, tokens};
    if (result_.packing == Packing::stream) {
      auto samples = stream_samples(run, data_.seq_len);
      require<DataError>(has_target(*samples), "{}: {} has no target; see that its records have answers",
                         config_.locate(key), name);
      result_.notes.push_back(fmt::format("{}: {} gives {} samples, of {} tokens in all", key, name, samples->size(),
                                          format_count(static_cast<double>(tokens.size()))));
      return samples;
    }
    PackedSamples packed =
        naming_key(config_, key, [&] { return pack_documents(run, corpus.stamp, data_.seq_len, cache_); });
    const int64_t left_out = packed.report.left_out;
    require<DataError>(packed.samples->size() > 0, "{}: {} {}", config_.locate(key), name,
                       left_out == 0 ? "has no whole document; give more data"
                                     : fmt::format("has {} documents, but none with a target in its first {} tokens; "
                                                   "raise data.seq_len, or see that they have answers",
                                                   left_out, data_.seq_len + 1));
    // A prompt or a chat elsewhere is no reason to cut a book down to one sample.
    require<ConfigError>(
        data_.packing || std::ranges::any_of(source.files, &InputFile::has_answers) ||
            2 * packed.report.lost_tokens <= tokens.size(),
        "{}: prompts or chats make data.packing default to documents, which would truncate most of {}. "
        "Set data.packing to stream, or to documents if that is meant.",
        config_.locate(key), name);
    result_.notes.push_back(fmt::format("{}: {} gives {}", key, name, describe(packed, data_.seq_len)));
    return std::move(packed.samples);
  }

  const Config& config_;
  const DataConfig& data_;
  int64_t vocab_;
  Cache cache_;
  Sources train_sources_;
  Sources validation_sources_;
  Encoder encoder_;
  DatasetList train_;
  DatasetList validation_;
  Datasets result_;
};

}  // namespace

Datasets open_datasets(const Config& config, int64_t vocab, const DataOptions& options) {
  const DataConfig& data = config.data;
  require_training_data(config);
  require<ConfigError>(data.seq_len > 0, "{} is missing; set it to a sample's length", config.locate("data.seq_len"));
  return Opener(config, vocab, options).open();
}

}  // namespace braid
