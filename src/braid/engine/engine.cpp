#include "braid/engine/engine.h"

#include <chrono>
#include <cmath>

#include "braid/core/check.h"
#include "braid/engine/backend.h"
#include "braid/engine/batch_dataset.h"
#include "braid/engine/rank.h"
#include "braid/engine/startup.h"
#include "braid/telemetry/run_folder.h"

namespace braid {
namespace {

// A lone non-finite step is worth skipping. This many in a row, or two at the very end, mean that the run has diverged.
constexpr int64_t most_skips_in_a_row = 10;

Job agree_on_job(Config config, World& world) {
  Job job(std::move(config), world.size());
  world.set_timeout(std::chrono::duration<double>(job.config.parallel.timeout_s));
  if (world.rank() == 0) job.require_fresh_output();
  require_same_config(world, job.config);
  job.config.train.threads = job.config.train.threads.value_or(default_threads(world));
  return job;
}

}  // namespace

class Engine::State {
 public:
  State(Config config, World all_ranks, EngineOptions engine_options)
      : world(std::move(all_ranks)),
        options(std::move(engine_options)),
        job(agree_on_job(std::move(config), world)),
        rank(job, world, options) {
    if (world.rank() == 0 && !job.config.output.empty()) {
      if (job.stored && job.config.data.tokenizer != "bytes") tokenizer = job.stored->read_tokenizer();
      folder.emplace(job.config.output, to_yaml(job.config));
    }
    const std::vector<std::string> ranks = world.all_gather(
        describe_rank(job.mesh(world.rank()), rank.trainer().partition(), rank.device(), rank.planned_memory()));
    for (const std::string& line : describe_job(job)) log(line);
    for (const std::string& line : ranks) log(line);
    log("attention: " + rank.device().operators().attention_method(job.attention(), job.precision()));
    log("transport: " + rank.transport().description());
  }

  void log(const std::string& line) const {
    if (options.log && world.rank() == 0) options.log(line);
  }

  StepMetrics step(const Dataset& dataset, Range batch) {
    const TrainConfig& train = job.config.train;
    StepMetrics metrics{.step = steps + 1, .lr = job.rates().at(steps + 1)};
    const auto start = std::chrono::steady_clock::now();
    const auto [loss, norm] = rank.trainer().step(dataset, batch, {steps + 1, updates + 1, metrics.lr});
    metrics.step_s = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    metrics.tokens_per_s = static_cast<double>(train.global_batch * job.config.data.seq_len) / metrics.step_s;
    metrics.loss = loss;
    metrics.grad_norm = norm;
    metrics.skipped = !std::isfinite(norm);

    ++steps;
    updates += metrics.skipped ? 0 : 1;
    skips_in_a_row = metrics.skipped ? skips_in_a_row + 1 : 0;
    // Before the evaluation, so that nothing is lost if that fails.
    if (steps == train.steps && job.config.checkpoint.enabled && !job.config.output.empty()) save();
    const bool evaluation_due = steps == train.steps || (train.eval_every && steps % *train.eval_every == 0);
    if (job.data.validation && evaluation_due) metrics.val_loss = rank.trainer().evaluate(*job.data.validation);
    report(metrics);
    return metrics;
  }

  void report(const StepMetrics& metrics) {
    if (folder) folder->append(metrics);
    if (metrics.skipped) log(fmt::format("step {} was skipped on all ranks: its gradient is not finite", steps));
    if (options.on_step) options.on_step(metrics);
    if (skips_in_a_row < (steps == job.config.train.steps ? 2 : most_skips_in_a_row)) return;
    world.barrier();  // so that the step is on record before any rank ends the job
    fail<Error>("training has diverged: the gradients of steps {} to {} were not finite. Try a lower optimizer.lr.",
                steps - skips_in_a_row + 1, steps);
  }

  std::filesystem::path save() {
    const std::filesystem::path& output = job.config.output;
    require<ConfigError>(!output.empty(), "there is nowhere to save to: set output");
    if (checkpoints.contains(steps)) return checkpoints[steps];

    const auto entries = rank.io().owned_entries();
    const auto receipts = world.all_gather(write_shard(output, steps, world.rank(), entries));
    std::string committed;
    if (world.rank() == 0) {
      const CheckpointInfo info{steps, updates, samples, job.shape, job.tensors, to_yaml(job.config), tokenizer};
      committed = commit_checkpoint(output, info, receipts);
    }
    return checkpoints[steps] = world.all_gather(committed).front();
  }

  World world;
  EngineOptions options;
  Job job;
  Rank rank;
  std::optional<RunFolder> folder;  // on rank 0
  TokenizerInfo tokenizer;          // on rank 0

  int64_t steps = 0;
  int64_t updates = 0;  // steps that were not skipped
  int64_t samples = 0;  // taken from data.train
  int64_t skips_in_a_row = 0;
  bool finished = false;
  std::map<int64_t, std::filesystem::path> checkpoints;  // by step
};

int Engine::check(const Config& config) {
  const Job job(config, std::nullopt);
  job.require_fresh_output();
  count_devices(job.config);
  return job.ranks();
}

Engine::Engine(Config config, World world, EngineOptions options)
    : state_(std::make_unique<State>(std::move(config), std::move(world), std::move(options))) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

void Engine::train() {
  while (steps_done() < config().train.steps) step();
  if (config().output.empty() || std::exchange(state_->finished, true)) return;
  if (config().checkpoint.enabled) state_->log("saved " + save().string());
  const std::vector<std::string> ranks = state_->world.all_gather(RunFolder::summarise(usage()));
  if (state_->folder) state_->folder->finish(state_->steps, state_->steps - state_->updates, ranks);
  state_->world.barrier();
}

StepMetrics Engine::step() {
  const int64_t first = state_->samples;
  state_->samples += config().train.global_batch;
  return state_->step(*state_->job.data.train, {first, state_->samples});
}

StepMetrics Engine::step(const Batch& batch) {
  const BatchDataset dataset(batch, config().train.global_batch, config().data.seq_len, state_->job.shape.vocab);
  return state_->step(dataset, {0, dataset.size()});
}

double Engine::evaluate() {
  require<ConfigError>(state_->job.data.validation != nullptr, "there is nothing to evaluate on: set data.validation");
  return state_->rank.trainer().evaluate(*state_->job.data.validation);
}

std::filesystem::path Engine::save() { return state_->save(); }

const Config& Engine::config() const { return state_->job.config; }
int64_t Engine::steps_done() const { return state_->steps; }

RankUsage Engine::usage() const {
  return {state_->world.rank(), state_->rank.used_memory(), peak_rss_bytes(), state_->rank.bytes_sent()};
}

std::vector<WeightShard> Engine::local_weights() const {
  std::vector<WeightShard> shards;
  for (const Unit& unit : state_->rank.trainer().units()) {
    for (const auto& [piece, box, range] : unit.layout().fragments) {
      shards.push_back({piece->tensor.name, box, std::vector<float>(box.count())});
      state_->rank.io().download(unit.master(), range, shards.back().values);
    }
  }
  return shards;
}

}  // namespace braid
