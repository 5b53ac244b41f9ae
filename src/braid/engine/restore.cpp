#include "braid/engine/restore.h"

#include "braid/checkpoint/checkpoint_reader.h"
#include "braid/checkpoint/history.h"
#include "braid/core/check.h"
#include "braid/core/checksum.h"
#include "braid/engine/earlier_run.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

/// Large data is probed at even distances.
std::string fingerprint(const Job& job) {
  constexpr int64_t probed_tokens = int64_t{1} << 24;
  constexpr int64_t probed_of_a_task = 64;  // which may take long to make each
  if (!job.data.train) return "the program's batches";
  if (job.has_synthetic_data()) return std::string(synthetic_source);
  const Dataset& data = *job.data.train;
  const int64_t probes =
      std::min(data.size(), job.task.train ? probed_of_a_task : ceil_div(probed_tokens, job.format.length));
  Checksum checksum;
  SampleStorage storage(job.format);
  for (int64_t probe = 0; probe < probes; ++probe) {
    const Sample sample = storage.read(data, split(data.size(), probes, probe).begin);
    checksum.add(std::as_bytes(sample.inputs));
    checksum.add(std::as_bytes(sample.targets));
    if (job.packs_documents()) checksum.add(std::as_bytes(sample.positions));
    checksum.add(std::as_bytes(sample.features));
    checksum.add(std::as_bytes(sample.labels));
  }
  return fmt::format("{} samples with checksum {}", data.size(), checksum.text());
}

class Restorer {
 public:
  Restorer(const Job& job, const World& world, StateIo& io, const Log& log)
      : job_(job), config_(job.config), world_(world), io_(io), log_(log) {}

  CheckpointInfo restore() {
    std::optional<CheckpointInfo> info;
    if (!config_.output.empty()) info = load_newest(config_.output, /*own=*/true);
    // Another job may have come and gone between the first look and the lock.
    if (const auto earlier = !info && world_.rank() == 0 ? EarlierRun::find(config_) : std::nullopt) {
      earlier->require_continued_by(job_);
    }
    if (!info && !config_.checkpoint.from.empty()) info = branch_from(config_.checkpoint.from);
    if (!config_.output.empty() && config_.checkpoint.enabled) identify_data();
    return publish(info ? *info : start_afresh());
  }

  CheckpointInfo replace(const fs::path& run) {
    live_ = true;
    return publish(branch_from(run));
  }

 private:
  std::string from_rank_0(const std::string& value) const { return world_.all_gather("restoring", value).front(); }
  std::string asker() const { return live_ ? "Engine::load()" : config_.locate("checkpoint.from"); }

  void identify_data() {
    if (data_.empty()) data_ = fingerprint_data(job_, world_);
  }

  CheckpointInfo publish(CheckpointInfo info) {
    io_.publish();
    info.shape = job_.task.model ? std::nullopt : std::optional(job_.shape);
    info.tensors = job_.tensors;
    info.config = to_yaml(config_);
    info.data = data_;
    return info;
  }

  CheckpointInfo start_afresh() {
    const WeightSource random = random_weights(config_.train.seed, config_.train.threads.value_or(1));
    io_.load_weights([&](const GlobalTensor& tensor, const Box& box, std::span<float> values) {
      const bool stored = std::ranges::count(job_.stored_tensors, tensor.name, &GlobalTensor::name) > 0;
      stored ? job_.stored->read(tensor, box, values) : random(tensor, box, values);
    });
    return {.tokenizer = world_.rank() == 0 ? job_.tokenizer.info() : TokenizerInfo{}};
  }

  CheckpointInfo branch_from(const fs::path& run) {
    const std::optional<CheckpointInfo> info = load_newest(run, /*own=*/false);
    require<ConfigError>(info.has_value(), "{}: {} has no checkpoint. Give a run's folder, or one checkpoints/step-N.",
                         asker(), run.string());
    return *info;
  }

  // Rank 0 lists them, and each rank checks what it reads. So all pass over the same ones.
  std::optional<CheckpointInfo> load_newest(const fs::path& run, bool own) {
    const std::vector<fs::path> folders = world_.rank() == 0 ? list_checkpoints(run) : std::vector<fs::path>{};
    std::string first_damage;
    for (size_t index = 0;; ++index) {
      const fs::path folder = from_rank_0(index < folders.size() ? folders[index].string() : "");
      if (folder.empty()) break;
      identify_data();
      CheckpointInfo info;
      std::string damage;
      for (const std::string& fault : world_.all_gather("restoring", try_loading(folder, own, info))) {
        if (damage.empty()) damage = fault;
      }
      if (own && world_.rank() == 0) mark_damage(folder, damage);
      if (damage.empty() && live_) io_.load_state(CheckpointReader(folder), info.has_replicas);
      if (damage.empty() && !info.has_replicas) note_lost_replicas(folder, info);
      if (damage.empty()) return own ? resume(folder, info) : branch(folder, info);
      log_(fmt::format("warning: {} is left in place and passed over: {}", folder.string(), damage));
      if (first_damage.empty()) first_damage = damage;
    }
    require<DataError>(first_damage.empty(), "{}: no checkpoint there can be read: {}", run.string(), first_damage);
    return std::nullopt;
  }

  /// Returns what is damaged, if anything.
  std::string try_loading(const fs::path& folder, bool own, CheckpointInfo& info) {
    try {
      const CheckpointReader reader(folder);
      info = reader.info();
      if (own) {
        require_same_run(folder, info);
        require<ConfigError>(has_same_tensors(info),
                             "{}: the program's model has other tensors than {}. Set output to another folder.",
                             config_.locate("output"), folder.string());
      } else {
        require_fit(folder, reader);
      }
      if (world_.rank() == 0) info.tokenizer = reader.read_tokenizer();
      info.has_replicas = has_same_sync(folder, info) && io_.finds_replicas_in(reader);
      live_ ? io_.try_state(reader, info.has_replicas) : io_.load_state(reader, info.has_replicas);
      return "";
    } catch (const NewerFormat&) {
      throw;
    } catch (const DataError& error) {
      return error.what();
    }
  }

  void require_same_run(const fs::path& folder, const CheckpointInfo& info) const {
    EarlierRun{folder, parse_config(info.config, folder.string())}.require_continued_by(job_);
    require<ConfigError>(info.data.empty() || info.data == data_,
                         "{}: the data has changed since {}: it was {} and is now {}. {}", config_.locate("data.train"),
                         folder.string(), info.data, data_, how_to_branch);
  }

  bool has_same_sync(const fs::path& folder, const CheckpointInfo& info) const {
    return config_.sync.active() && differences({.sync = sync_of(folder, info)}, {.sync = config_.sync}).empty();
  }

  /// A program's ShardedOptimizer saves no configuration.
  static SyncConfig sync_of(const fs::path& folder, const CheckpointInfo& info) {
    return info.config.empty() ? SyncConfig{} : parse_config(info.config, folder.string()).sync;
  }

  void note_lost_replicas(const fs::path& folder, const CheckpointInfo& info) const {
    const SyncConfig before = sync_of(folder, info);
    if (!before.active() || before.compression == Compression::bf16) return;
    log_(fmt::format("the checkpoint has another number of replicas or other keys under sync, so {}",
                     before.averages()
                         ? "all go on from its replicas' mean weights, with the first one's optimizer state"
                         : "the gradients that its replicas had not yet sent are dropped"));
  }

  bool has_same_tensors(const CheckpointInfo& info) const {
    const auto shapes = [](const std::vector<GlobalTensor>& tensors) {
      std::map<std::string, Box> boxes;
      for (const GlobalTensor& tensor : tensors) boxes[tensor.name] = whole(tensor);
      return boxes;
    };
    return shapes(info.tensors) == shapes(job_.tensors);
  }

  void require_fit(const fs::path& folder, const CheckpointReader& reader) const {
    const std::string key = asker();
    const std::optional<ModelShape>& shape = reader.info().shape;
    require<ConfigError>(has_same_tensors(reader.info()) && (!shape || shape->heads == job_.shape.heads),
                         "{}: {} holds a model of another shape. Copy the model section from its run's config.yaml.",
                         key, folder.string());
    for (const std::string& state : io_.state_names()) {
      require<ConfigError>(reader.holds(state),
                           "{}: {} has no {}, which this optimizer needs. To take only its weights, use model.from.",
                           key, folder.string(), state);
    }
    require<ConfigError>(!reader.has_tokenizer() || config_.data.tokenizer != byte_tokenizer,
                         "{}: {} has a tokenizer, but this run reads text as bytes. Set data.tokenizer to that folder.",
                         key, folder.string());
    if (live_) return;  // a program may load any step, if only to look at it
    require<ConfigError>(!config_.train.epochs || reader.info().data == data_,
                         "{}: a branch counts steps from its source's start, and this is other data. For that many "
                         "passes over it, set train.steps to {} instead. To take only the weights, use model.from.",
                         config_.locate("train.epochs"), reader.info().step + config_.train.steps);
    require<ConfigError>(config_.train.steps > reader.info().step,
                         "{} is {}, but {} is at step {} already, and a branch counts on from there.",
                         config_.locate("train.steps"), config_.train.steps, folder.string(), reader.info().step);
  }

  CheckpointInfo resume(const fs::path& folder, CheckpointInfo info) const {
    log_(fmt::format("resuming after step {} from {}", info.step, folder.string()));
    const Config before = parse_config(info.config, folder.string());
    if (!config_.checkpoint.from.empty() && config_.checkpoint.from != before.checkpoint.from) {
      log_(
          "warning: checkpoint.from is not used, since this output has checkpoints; a branch needs an output of its "
          "own");
    }
    const int64_t steps = job_.steps_of(before.train);
    if (steps < config_.train.steps && config_.optimizer.schedule != DecayKind::constant) {
      log_(fmt::format("the rate's decay now stretches to step {} instead of {}", config_.train.steps, steps));
    }
    info.folder = folder;
    return info;
  }

  CheckpointInfo branch(const fs::path& folder, CheckpointInfo info) const {
    log_(fmt::format("branching after step {} from {}", info.step, folder.string()));
    if (!info.data.empty() && info.data != data_) {
      log_("the data is not that run's, so it is read from its start");
      info.samples = 0;
    }
    info.metrics.clear();
    info.skips_in_a_row = 0;
    if (world_.rank() == 0 && job_.tokenizer.given_vocab()) info.tokenizer = job_.tokenizer.info();
    return info;
  }

  const Job& job_;
  const Config& config_;
  const World& world_;
  StateIo& io_;
  const Log& log_;
  bool live_ = false;  // the rank has a state, which a failure must leave as it is
  std::string data_;
};

}  // namespace

CheckpointInfo restore(const Job& job, const World& world, StateIo& io, const Log& log) {
  return Restorer(job, world, io, log).restore();
}

CheckpointInfo restore_from(const fs::path& run, const Job& job, const World& world, StateIo& io, const Log& log) {
  return Restorer(job, world, io, log).replace(run);
}

std::string fingerprint_data(const Job& job, const World& world) {
  return world.all_gather("identifying the data", world.rank() == 0 ? fingerprint(job) : "").front();
}

}  // namespace braid
