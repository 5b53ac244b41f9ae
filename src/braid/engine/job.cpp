#include "braid/engine/job.h"

#include <cmath>

#include "braid/core/check.h"
#include "braid/core/file.h"
#include "braid/core/folders.h"
#include "braid/data/encoder.h"
#include "braid/engine/backend.h"
#include "braid/engine/earlier_run.h"
#include "braid/engine/layout.h"
#include "braid/models/models.h"

namespace braid {
namespace {

ModelRecipe recipe_of(const Job& job, int tensor_rank) {
  const Config& config = job.config;
  return {.shape = job.shape,
          .sequence = config.data.seq_len,
          .init_deviation = static_cast<float>(config.model.init_std),
          .split = {tensor_rank, config.parallel.tensor, config.parallel.sequence},
          .dropout_rate = static_cast<float>(config.model.dropout),
          .seed = config.train.seed};
}

}  // namespace

Job::Job(Config requested, std::optional<int> ranks, const OnDataProgress& progress) : config(std::move(requested)) {
  validate(config);
  const std::optional<EarlierRun> earlier = EarlierRun::find(config);
  const bool resumes = earlier && earlier->saved;
  Config located = config;  // a checkpoint stands in for a model that is gone
  if (resumes && !config.model.from.empty() && !is_present(config.model.from)) located.model.from = earlier->source;
  if (!config.model.from.empty()) stored = StoredModel::open(located.model.from);
  tokenizer = JobTokenizer(located, stored.get());
  if (!stored && !config.model.vocab) config.model.vocab = tokenizer.given_vocab();
  shape = resolve_shape(config, stored ? std::optional(stored->shape()) : std::nullopt);
  // A run keeps its precision on a device whose default is another.
  if (earlier && !config.train.precision) config.train.precision = earlier->config.train.precision;
  resolve_device(config);
  config.parallel.data = resolve_layout(config, shape, ranks);
  if (config.parallel.offload == Offload::disk)
    require_writable(offload_folder(), config.locate("parallel.offload_dir"));

  tensors = model(0).tensors();
  if (loads_weights(config.model) && !resumes) stored->require_weights(tensors);
  data = open_datasets(config, shape.vocab, {[this] { return tokenizer.encoder(); }, progress});
  if (data.has_text && tokenizer.is_bytes()) {
    if (!config.data.tokenizer && shape.vocab > 256) {
      data.notes.push_back(
          fmt::format("warning: text is read as bytes, though the model has {} token ids; set data.tokenizer to its "
                      "tokenizer.json, or to bytes",
                      shape.vocab));
    }
    config.data.tokenizer = byte_tokenizer;
    tokenizer = JobTokenizer(config, stored.get());  // which hands on none of the model's special ids
  }
  config.data.packing = data.packing;
  const int64_t steps = steps_of(config.train);
  require<ConfigError>(config.train.steps == 0 || config.train.steps == steps,
                       "{} and train.epochs are both set; keep one", config.locate("train.steps"));
  config.train.steps = steps;

  write_shape(config.model, shape);
  config.model.init = loads_weights(config.model) ? InitKind::weights : InitKind::random;
  config.optimizer.lr = config.optimizer.lr.value_or(default_learning_rate);
  if (earlier) earlier->require_continued_by(*this);
}

int64_t Job::steps_of(const TrainConfig& train) const {
  if (!train.epochs) return train.steps;
  const std::string key = config.locate("train.epochs");
  require<ConfigError>(config.data.train.front() != synthetic_source,
                       "{} is set, but synthetic data has no end; set train.steps instead", key);
  const double exact =
      *train.epochs * static_cast<double>(data.train->size()) / static_cast<double>(train.global_batch);
  const double steps = std::ceil(exact * (1 - 1e-15));  // 1.1 x 100 is a little above 110 in binary
  require<ConfigError>(steps <= std::numeric_limits<int32_t>::max(), "{} makes {:g} steps, which is too many; lower it",
                       key, steps);
  return static_cast<int64_t>(steps);
}

int Job::shard_size() const {
  return zero().shards_optimizer ? config.parallel.shard_size.value_or(replicas()) : replicas();
}

Mesh Job::mesh(int rank) const {
  return {
      {{axis::pipeline, config.parallel.pipeline}, {axis::data, replicas()}, {axis::tensor, config.parallel.tensor}},
      rank};
}

Model Job::model(int tensor_rank) const { return make_model(recipe_of(*this, tensor_rank)); }

Partition Job::partition(const Model& model, int stage) const {
  std::vector<int64_t> sizes = config.parallel.layers_per_stage;
  if (!sizes.empty()) {
    ++sizes.front();  // the embedding
    ++sizes.back();   // the head
  }
  return {model, pipeline_of(config.parallel), stage, sizes};
}

AttentionShape Job::attention() const {
  AttentionShape local = recipe_of(*this, 0).attention_shapes().front();
  local.batch = config.train.micro_batch;
  local.sequence = config.data.seq_len;
  return local;
}

RateSchedule Job::rates() const {
  const OptimizerConfig& optimizer = config.optimizer;
  return {.decay = optimizer.schedule,
          .peak = optimizer.lr.value_or(default_learning_rate),
          .minimum = optimizer.min_lr,
          .steps = config.train.steps,
          .warmup_steps = optimizer.warmup_steps,
          .decay_steps = optimizer.decay_steps.value_or(ceil_div(config.train.steps, 10))};
}

std::filesystem::path Job::offload_folder() const {
  if (!config.parallel.offload_dir.empty()) return config.parallel.offload_dir;
  require<ConfigError>(!config.output.empty(), "{} is disk, but there is no folder for it. Set parallel.offload_dir.",
                       config.locate("parallel.offload"));
  return config.output / "offload";
}

}  // namespace braid
