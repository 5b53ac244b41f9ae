#include "braid/engine/engine.h"

#include <chrono>
#include <cmath>

#include "braid/core/check.h"
#include "braid/engine/backend.h"
#include "braid/engine/batch_dataset.h"
#include "braid/engine/output.h"
#include "braid/engine/restore.h"
#include "braid/engine/startup.h"

namespace braid {
namespace {

// A lone non-finite step is worth skipping. This many in a row, or two at the very end, mean that the run has diverged.
constexpr int64_t most_skips_in_a_row = 10;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

class Engine::State {
 public:
  State(Config config, World all_ranks, EngineOptions engine_options)
      : world(std::move(all_ranks)),
        options(std::move(engine_options)),
        log(options.log && world.rank() == 0 ? options.log : [](std::string_view) {}),
        job(agree_on_job(std::move(config), world, options.on_data_progress)),
        output(job.config, world, log),
        rank(job, world, options) {
    describe();
    output.claim();
    progress = restore(job, world, rank.io(), log);
    output.open(progress, rank);
    if (output.lacks_line(progress)) {
      StepMetrics metrics = RunFolder::parse(progress.metrics);
      record(metrics);
    }
  }
  ~State() { output.close(); }

  void describe() {
    const std::vector<std::string> ranks = world.all_gather(
        describe_rank(job.mesh(world.rank()), rank.trainer().partition(), rank.device(), rank.planned_memory()));
    for (const std::string& line : describe_job(job)) log(line);
    for (const std::string& line : ranks) log(line);
    log("attention: " + (job.packs_documents()
                             ? "tiled, within documents"
                             : rank.device().operators().attention_method(job.attention(), job.precision())));
    log("transport: " + rank.transport().description());
  }

  Votes vote() {
    const std::optional<double> limit = job.config.train.max_minutes;
    const bool late = limit && seconds_since(started) >= 60 * *limit;
    Votes votes{.stop = late || (options.should_stop && options.should_stop())};
    output.vote(votes);
    return votes;
  }

  StepMetrics step(const Dataset& dataset, Range batch) {
    StepMetrics metrics{.step = progress.step + 1, .lr = job.rates().at(progress.step + 1)};
    const auto start = Clock::now();
    const auto [loss, norm, votes] = rank.trainer().step(
        dataset, batch, {metrics.step, progress.updates + 1, metrics.lr, [this] { return vote(); }});
    metrics.step_s = seconds_since(start);
    metrics.tokens_per_s =
        static_cast<double>(job.config.train.global_batch * job.config.data.seq_len) / metrics.step_s;
    metrics.loss = loss;
    metrics.grad_norm = norm;
    metrics.skipped = !std::isfinite(norm);

    ++progress.step;
    progress.updates += metrics.skipped ? 0 : 1;
    progress.skips_in_a_row = metrics.skipped ? progress.skips_in_a_row + 1 : 0;
    progress.metrics = RunFolder::format(metrics);
    stopping = votes.stop;
    // Before the evaluation, so that nothing is lost if that fails.
    if (output.after_step(progress, votes)) metrics.save_s = seconds_since(start) - metrics.step_s;
    record(metrics);
    if (options.on_step) options.on_step(metrics);
    watch_for_divergence();
    return metrics;
  }

  void record(StepMetrics& metrics) {
    const TrainConfig& train = job.config.train;
    const bool due = metrics.step == train.steps || (train.eval_every && metrics.step % *train.eval_every == 0);
    if (job.data.validation && due) metrics.val_loss = rank.trainer().evaluate(*job.data.validation);
    output.append(metrics);
    if (metrics.skipped) log(fmt::format("step {} was skipped on all ranks: its gradient is not finite", metrics.step));
  }

  void watch_for_divergence() {
    const int64_t skips_in_a_row = progress.skips_in_a_row;
    if (skips_in_a_row < (progress.step == job.config.train.steps ? 2 : most_skips_in_a_row)) return;
    output.finish_saving();
    world.barrier();  // so that the step is on record before any rank ends the job
    fail<Error>("training has diverged: the gradients of steps {} to {} were not finite. Try a lower optimizer.lr.",
                progress.step - skips_in_a_row + 1, progress.step);
  }

  Clock::time_point started = Clock::now();
  World world;
  EngineOptions options;
  Log log;
  Job job;
  Output output;
  Rank rank;

  CheckpointInfo progress;  // all that a checkpoint needs beside the rank's state
  bool stopping = false;
};

int Engine::check(const Config& config, const OnDataProgress& progress) {
  check_output(config);
  const Job job(config, std::nullopt, progress);
  count_devices(job.config);
  return job.ranks();
}

Engine::Engine(Config config, World world, EngineOptions options)
    : state_(std::make_unique<State>(std::move(config), std::move(world), std::move(options))) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

RunStatus Engine::train() {
  const int64_t steps = config().train.steps;
  state_->watch_for_divergence();  // a restart does not make it a success
  if (steps_done() >= steps) state_->log(fmt::format("all {} steps are done already", steps));
  for (state_->stopping = false; steps_done() < steps && !state_->stopping;) step();
  const RunStatus status = steps_done() < steps ? RunStatus::stopped : RunStatus::done;
  if (status == RunStatus::stopped) state_->log(fmt::format("stopped after step {} of {}", steps_done(), steps));
  state_->output.summarise(status, state_->progress, usage());
  return status;
}

StepMetrics Engine::step() {
  const int64_t first = state_->progress.samples;
  state_->progress.samples += config().train.global_batch;
  return state_->step(*state_->job.data.train, {first, state_->progress.samples});
}

StepMetrics Engine::step(const Batch& batch) {
  const BatchDataset dataset(batch, config().train.global_batch, config().data.seq_len, state_->job.shape.vocab);
  return state_->step(dataset, {0, dataset.size()});
}

double Engine::evaluate() {
  require<ConfigError>(state_->job.data.validation != nullptr, "there is nothing to evaluate on: set data.validation");
  return state_->rank.trainer().evaluate(*state_->job.data.validation);
}

std::filesystem::path Engine::save() { return state_->output.save(state_->progress); }

const Config& Engine::config() const { return state_->job.config; }
int64_t Engine::steps_done() const { return state_->progress.step; }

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
