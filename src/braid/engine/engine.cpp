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

// A lone non-finite step is worth skipping. This many in a row mean that the run has diverged.
constexpr int64_t most_skips_in_a_row = 10;

Job agree_on_job(Config config, World& world) {
  Job job(std::move(config), world.size());
  world.set_timeout(std::chrono::duration<double>(job.config.parallel.timeout_s));
  if (world.rank() == 0) job.require_fresh_output();
  require_same_config(world, job.config);
  job.config.train.threads = job.config.train.threads.value_or(default_threads(world));
  job.config.train.precision = job.config.train.precision.value_or(DType::f32);
  return job;
}

}  // namespace

class Engine::State {
 public:
  State(Config config, World all_ranks, EngineOptions engine_options)
      : world(std::move(all_ranks)),
        options(std::move(engine_options)),
        job(agree_on_job(std::move(config), world)),
        rank(job, world, options.make_device ? options.make_device() : open_device(job.config, world)) {
    if (world.rank() == 0 && !job.config.output.empty()) {
      if (job.stored && job.config.data.tokenizer != "bytes") tokenizer = job.stored->read_tokenizer();
      folder.emplace(job.config.output, to_yaml(job.config));
    }
    const std::vector<std::string> ranks = world.all_gather(
        describe_rank(job.mesh(world.rank()), rank.trainer().partition(), rank.device(), rank.planned_memory()));
    for (const std::string& line : describe_job(job)) log(line);
    for (const std::string& line : ranks) log(line);
    log("transport: " + rank.transport().description());
  }

  void log(const std::string& line) const {
    if (options.log && world.rank() == 0) options.log(line);
  }

  StepMetrics step(const Dataset& dataset, int64_t first_sample) {
    const TrainConfig& train = job.config.train;
    StepMetrics metrics{.step = steps + 1, .lr = job.rates().at(steps + 1)};
    const auto start = std::chrono::steady_clock::now();
    const auto [loss, norm] =
        rank.trainer().step(dataset, {first_sample, first_sample + train.global_batch}, metrics.lr, updates + 1);
    metrics.step_s = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    metrics.tokens_per_s = static_cast<double>(train.global_batch * job.config.data.seq_len) / metrics.step_s;
    metrics.loss = loss;
    metrics.grad_norm = norm;
    metrics.skipped = !std::isfinite(norm);

    ++steps;
    updates += metrics.skipped ? 0 : 1;
    skips_in_a_row = metrics.skipped ? skips_in_a_row + 1 : 0;
    const bool evaluation_due = steps == train.steps || (train.eval_every && steps % *train.eval_every == 0);
    if (job.data.validation && evaluation_due) metrics.val_loss = rank.trainer().evaluate(*job.data.validation);
    report(metrics);
    return metrics;
  }

  void report(const StepMetrics& metrics) {
    if (folder) folder->append(metrics);
    if (metrics.skipped) log(fmt::format("step {} was skipped on all ranks: its gradient is not finite", steps));
    if (options.on_step) options.on_step(metrics);
    if (skips_in_a_row < most_skips_in_a_row) return;
    world.barrier();  // so that the step is on record before any rank ends the job
    fail<Error>("training has diverged: the gradients of steps {} to {} were not finite. Try a lower optimizer.lr.",
                steps - skips_in_a_row + 1, steps);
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
  const StepMetrics metrics = state_->step(*state_->job.data.train, state_->samples);
  state_->samples += config().train.global_batch;
  return metrics;
}

StepMetrics Engine::step(const Batch& batch) {
  return state_->step(BatchDataset(batch, config().train.global_batch, config().data.seq_len, state_->job.shape.vocab),
                      0);
}

double Engine::evaluate() {
  require<ConfigError>(state_->job.data.validation != nullptr, "there is nothing to evaluate on: set data.validation");
  return state_->rank.trainer().evaluate(*state_->job.data.validation);
}

std::filesystem::path Engine::save() {
  require<ConfigError>(!config().output.empty(), "there is nowhere to save to: set output");
  State& state = *state_;
  if (state.checkpoints.contains(state.steps)) return state.checkpoints[state.steps];

  const auto entries = state.rank.io().owned_entries(state.rank.trainer().rule());
  const auto receipts = state.world.all_gather(write_shard(config().output, state.steps, state.world.rank(), entries));
  std::string committed;
  if (state.world.rank() == 0) {
    const CheckpointInfo info{state.steps,       state.updates,     state.samples,  state.job.shape,
                              state.job.tensors, to_yaml(config()), state.tokenizer};
    committed = commit_checkpoint(config().output, info, receipts);
  }
  return state.checkpoints[state.steps] = state.world.all_gather(committed).front();
}

const Config& Engine::config() const { return state_->job.config; }
int64_t Engine::steps_done() const { return state_->steps; }

RankUsage Engine::usage() const {
  return {state_->world.rank(), state_->rank.used_memory(), peak_rss_bytes(), state_->rank.transport().bytes_sent()};
}

std::vector<WeightShard> Engine::local_weights() const {
  std::vector<WeightShard> shards;
  for (const Unit& unit : state_->rank.trainer().units()) {
    for (const auto& [piece, box, range] : unit.layout().fragments) {
      shards.push_back({piece->tensor.name, box, std::vector<float>(box.count())});
      state_->rank.io().download(unit.master().slice(range), shards.back().values);
    }
  }
  return shards;
}

}  // namespace braid
