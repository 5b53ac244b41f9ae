#include "braid/engine/engine.h"

#include <chrono>
#include <cmath>
#include <utility>

#include "braid/core/check.h"
#include "braid/core/file.h"
#include "braid/engine/backend.h"
#include "braid/engine/output.h"
#include "braid/engine/restore.h"
#include "braid/engine/startup.h"
#include "braid/models/flops.h"
#include "braid/telemetry/timing/profiler.h"

namespace braid {
namespace {

// A lone non-finite step is worth skipping. This many in a row, or two at the very end, mean that the run has diverged.
constexpr int64_t most_skips_in_a_row = 10;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

}  // namespace

class Engine::State {
 public:
  State(Config config, Task task, World all_ranks, EngineOptions engine_options)
      : world(std::move(all_ranks)),
        options(std::move(engine_options)),
        log(options.log && world.rank() == 0 ? options.log : [](std::string_view) {}),
        job(agree_on_job(std::move(config), world, {.task = std::move(task), .on_progress = options.on_data_progress})),
        output(job.config, world, log),
        rank(job, world, options),
        profiler(job.config, world, rank.device(), rank.facts(job, world.rank()), log),
        peak(peak_flops(job.config, rank.device(), world)) {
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
        describe_rank(job, world.rank(), rank.trainer().partition(), rank.device(), rank.planned_memory()));
    for (const std::string& line : describe_job(job)) log(line);
    for (const std::string& line : ranks) log(line);
    if (const std::optional<AttentionShape> shape = job.attention()) {
      log("attention: " + (job.packs_documents()
                               ? "tiled, within documents"
                               : rank.device().operators().attention_method(*shape, job.precision())));
    }
    log("transport: " + rank.transport().description());
    if (peak) log(fmt::format("peak: {:.4g} TFLOP/s on all ranks together, which mfu is a share of", *peak / 1e12));
  }

  /// Runs work on the device. If that throws, the engine stays busy for good, since other ranks may be anywhere in it.
  template <class Work>
  auto occupy(const Work& work) {
    require_idle();
    busy = true;
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      busy = false;
    } else {
      auto result = work();
      busy = false;
      return result;
    }
  }

  void require_idle() const {
    require(!busy,
            "the engine is in the middle of another call: that one failed, or this one comes from should_stop, a layer "
            "or a dataset");
  }

  void require_between_steps(std::string_view method) const {
    require_idle();
    require(!in_callback, "Engine::{}() cannot be called from on_step", method);
  }

  const GlobalTensor& tensor_named(std::string_view name) const {
    const auto found = std::ranges::find(job.tensors, name, &GlobalTensor::name);
    require(found != job.tensors.end(), "the model has no parameter {}; Engine::parameters() lists them, from {} on",
            name, job.tensors.front().name);
    return *found;
  }

  double evaluate() {
    return occupy([&] { return rank.trainer().evaluate(*job.data.validation); });
  }

  Votes vote() {
    const std::optional<double> limit = job.config.train.max_minutes;
    const bool late = limit && seconds_since(started) >= 60 * *limit;
    Votes votes{.stop = late || (options.should_stop && options.should_stop())};
    output.vote(votes);
    return votes;
  }

  /// Sets `step_s`.
  Trainer::StepResult run_step(const Dataset& dataset, Range batch, StepMetrics& metrics) {
    const auto start = Clock::now();
    rank.device().begin_range(fmt::format("step {}", metrics.step).c_str());
    profiler.start_step(metrics.step);
    const Trainer::StepResult result = rank.trainer().step(
        dataset, batch, {metrics.step, progress.updates + 1, metrics.lr, [this] { return vote(); }});
    metrics.step_s = seconds_since(start);
    profiler.finish_step();
    rank.device().end_range();
    return result;
  }

  StepMetrics step(const Dataset& dataset, Range batch) {
    StepMetrics metrics{.step = progress.step + 1, .lr = job.rates().at(progress.step + 1)};
    const auto [loss, norm, votes] = occupy([&] { return run_step(dataset, batch, metrics); });
    metrics.tokens_per_s =
        static_cast<double>(job.config.train.global_batch * job.config.data.seq_len) / metrics.step_s;
    if (peak && flops_per_token > 0) metrics.mfu = flops_per_token * metrics.tokens_per_s / *peak;
    metrics.peak_bytes = rank.used_memory().peak_bytes;
    metrics.loss = loss;
    metrics.grad_norm = norm;
    metrics.skipped = !std::isfinite(norm);

    ++progress.step;
    progress.updates += metrics.skipped ? 0 : 1;
    progress.skips_in_a_row = metrics.skipped ? progress.skips_in_a_row + 1 : 0;
    progress.metrics = RunFolder::format(metrics);
    stopping = votes.stop;
    // Before the evaluation, so that nothing is lost if that fails.
    const auto save_start = Clock::now();
    if (output.after_step(progress, votes)) metrics.save_s = seconds_since(save_start);
    record(metrics);
    profiler.publish(/*last=*/stopping || metrics.step == job.config.train.steps);
    notify(metrics);
    watch_for_divergence();
    return metrics;
  }

  void notify(const StepMetrics& metrics) {
    if (!options.on_step) return;
    in_callback = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&in_callback, [](bool* flag) { *flag = false; });
    options.on_step(metrics);
  }

  void record(StepMetrics& metrics) {
    const TrainConfig& train = job.config.train;
    const bool due = metrics.step == train.steps || (train.eval_every && metrics.step % *train.eval_every == 0);
    if (job.data.validation && due) metrics.val_loss = evaluate();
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
  Profiler profiler;
  std::optional<double> peak;  // FLOP/s, of all ranks
  double flops_per_token = static_cast<double>(training_flops_per_token(rank.trainer().stage().model));

  CheckpointInfo progress;  // all that a checkpoint needs beside the rank's state
  bool stopping = false;
  bool busy = false;
  bool in_callback = false;
};

int Engine::check(const Config& config, const OnDataProgress& progress) {
  check_output(config);
  const Job job(config, std::nullopt, {.on_progress = progress});
  count_devices(job.config);
  return job.ranks();
}

Engine::Engine(Config config, World world, EngineOptions options)
    : Engine(std::move(config), Task{}, std::move(world), std::move(options)) {}
Engine::Engine(Config config, Task task, World world, EngineOptions options)
    : state_(std::make_unique<State>(std::move(config), std::move(task), std::move(world), std::move(options))) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

Engine::State& Engine::state() const {
  require(state_ != nullptr, "this engine was moved from");
  return *state_;
}

RunStatus Engine::train() {
  State& run = state();
  run.require_between_steps("train");
  const int64_t steps = config().train.steps;
  run.watch_for_divergence();  // a restart does not make it a success
  if (steps_done() >= steps) run.log(fmt::format("all {} steps are done already", steps));
  for (run.stopping = false; steps_done() < steps && !run.stopping;) step();
  const RunStatus status = steps_done() < steps ? RunStatus::stopped : RunStatus::done;
  if (status == RunStatus::stopped) run.log(fmt::format("stopped after step {} of {}", steps_done(), steps));
  run.output.summarise(status, run.progress, usage());
  return status;
}

StepMetrics Engine::step() {
  State& run = state();
  run.require_between_steps("step");
  require<ConfigError>(run.job.data.train != nullptr,
                       "there is nothing to train on: set data.train or Task::train, or give step() a batch");
  const int64_t first = run.progress.samples;
  run.progress.samples += config().train.global_batch;
  return run.step(*run.job.data.train, {first, run.progress.samples});
}

StepMetrics Engine::step(const Batch& batch) {
  State& run = state();
  run.require_between_steps("step");
  const auto samples = batch_samples(batch, run.job.format, /*needs_labels=*/true);
  require<DataError>(samples->size() == config().train.global_batch,
                     "a batch has {} samples of seq_len {}, but train.global_batch is {}", samples->size(),
                     config().data.seq_len, config().train.global_batch);
  return run.step(*samples, {0, samples->size()});
}

double Engine::evaluate() {
  require<ConfigError>(state().job.data.validation != nullptr,
                       "there is nothing to evaluate on: set data.validation or Task::validation");
  return state().evaluate();
}

std::vector<float> Engine::forward(const Batch& batch) {
  State& run = state();
  const auto samples = batch_samples(batch, run.job.format, /*needs_labels=*/false);
  return run.occupy([&] { return run.rank.access().predict(*samples); });
}

std::filesystem::path Engine::save() {
  state().require_idle();
  return state().output.save(state().progress);
}

std::filesystem::path Engine::save(const std::filesystem::path& folder) {
  State& run = state();
  require<ConfigError>(!folder.empty(), "Engine::save() was given an empty path");
  std::error_code missing;
  if (std::filesystem::equivalent(folder, config().output, missing)) return save();
  require_writable(folder, "Engine::save()");
  return run.occupy([&] {
    if (run.progress.data.empty()) run.progress.data = fingerprint_data(run.job, run.world);
    return save_under(folder, run.progress, run.world, run.rank.io());
  });
}

void Engine::load(const std::filesystem::path& folder) {
  State& run = state();
  run.require_between_steps("load");
  require(
      config().output.empty() || steps_done() == 0,
      "Engine::load() would mix two histories in {}, which is at step {}. Use an engine with another output, or none.",
      config().output.string(), steps_done());
  run.progress = restore_from(folder, run.job, run.world, run.rank.io(), run.log);
  run.output.outdate();
}

const std::vector<GlobalTensor>& Engine::parameters() const { return state().job.tensors; }

std::vector<float> Engine::read_parameter(std::string_view name) {
  State& run = state();
  const GlobalTensor& tensor = run.tensor_named(name);
  return run.occupy([&] { return run.rank.access().read(tensor); });
}

void Engine::write_parameter(std::string_view name, std::span<const float> values) {
  State& run = state();
  const GlobalTensor& tensor = run.tensor_named(name);
  require(std::ssize(values) == tensor.count(), "{} is {} x {}, but {} values were given", name, tensor.rows,
          tensor.columns, values.size());
  run.occupy([&] { run.rank.access().write(tensor, values); });
  run.output.outdate();
}

const Config& Engine::config() const { return state().job.config; }
int64_t Engine::steps_done() const { return state().progress.step; }

RankUsage Engine::usage() const {
  const State& run = state();
  return {run.world.rank(), run.rank.used_memory(), peak_rss_bytes(), run.rank.bytes_sent()};
}

std::vector<WeightShard> Engine::local_weights() const {
  state().require_idle();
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
