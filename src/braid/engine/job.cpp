#include "braid/engine/job.h"

#include "braid/core/check.h"
#include "braid/core/file.h"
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

Job::Job(Config requested, std::optional<int> ranks) : config(std::move(requested)) {
  validate(config);
  if (!config.model.from.empty()) stored = StoredModel::open(config.model.from);
  shape = resolve_shape(config, stored ? std::optional(stored->shape()) : std::nullopt);
  // A run keeps its precision on a device whose default is another.
  const std::optional<EarlierRun> earlier = EarlierRun::find(config);
  if (earlier && !config.train.precision) config.train.precision = earlier->config.train.precision;
  resolve_device(config);
  config.parallel.data = resolve_layout(config, shape, ranks);
  if (config.parallel.offload == Offload::disk)
    require_writable(offload_folder(), config.locate("parallel.offload_dir"));

  tensors = model(0).tensors();
  if (loads_weights(config.model)) stored->require_weights(tensors);
  data = open_datasets(config, shape.vocab);
  if (data.has_text && !config.data.tokenizer) {
    require<ConfigError>(!stored || !stored->has_tokenizer(),
                         "{} is text, but the model has a tokenizer of its own, which Braid cannot run. Give token "
                         "files instead, or set data.tokenizer: bytes if the model is meant to read bytes.",
                         config.locate("data.train"));
    config.data.tokenizer = "bytes";
  }

  write_shape(config.model, shape);
  config.model.init = loads_weights(config.model) ? InitKind::weights : InitKind::random;
  config.optimizer.lr = config.optimizer.lr.value_or(default_learning_rate);
  if (earlier) earlier->require_continued_by(config);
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
