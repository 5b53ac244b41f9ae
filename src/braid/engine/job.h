#pragma once

#include <memory>

#include "braid/checkpoint/stored_model.h"
#include "braid/config/config.h"
#include "braid/data/datasets.h"
#include "braid/engine/job_tokenizer.h"
#include "braid/memory/zero_policy.h"
#include "braid/optim/rate_schedule.h"
#include "braid/parallel/layer.h"
#include "braid/parallel/mesh.h"
#include "braid/parallel/partition.h"

namespace braid {

/// A configuration that was checked against its files and its number of ranks. Making one writes only the data's cache
/// and needs no other rank, so bad input is found before any process or device is started.
struct Job {
  /// Without `ranks`, the configuration decides. Throws ConfigError or DataError.
  Job(Config requested, std::optional<int> ranks, const OnDataProgress& progress = {});

  int ranks() const { return replicas() * config.parallel.tensor * config.parallel.pipeline; }
  int replicas() const { return config.parallel.data.value_or(1); }
  /// The replicas whose units communicate during a step: a shard group, or all of them where nothing is sharded.
  int shard_size() const;
  ZeroPolicy zero() const {
    return ZeroPolicy::of(config.parallel.zero, config.parallel.shard_size.value_or(replicas()),
                          config.parallel.offload != Offload::none);
  }
  Mesh mesh(int rank) const;
  /// The parts that this rank of a tensor group has of all modules.
  Model model(int tensor_rank) const;
  Partition partition(const Model& model, int stage) const;
  PassOptions pass_options() const { return {precision(), config.train.recompute, config.parallel.sequence}; }
  /// A deferred weight gradient keeps about a layer's activations, which would undo full recomputation.
  bool may_defer() const { return config.train.recompute != Recompute::full; }
  /// The first call of attention that the first rank makes for a micro-batch.
  AttentionShape attention() const;
  DType precision() const { return config.train.precision.value_or(DType::f32); }
  /// The samples that keep the pipeline busy in evaluation.
  int64_t filling_batch() const { return config.train.micro_batch * replicas() * 4 * config.parallel.pipeline; }
  RateSchedule rates() const;
  std::filesystem::path offload_folder() const;
  bool packs_documents() const { return data.packing == Packing::documents; }
  /// The steps that `train` asks for on this data, by either of its keys.
  int64_t steps_of(const TrainConfig& train) const;

  Config config;  ///< With every default filled in but train.threads, which may differ between ranks.
  std::unique_ptr<StoredModel> stored;
  JobTokenizer tokenizer;
  ModelShape shape;
  std::vector<GlobalTensor> tensors;
  Datasets data;
  bool trains = true;
  int64_t prompt_tokens = 0;  ///< Above 0 if it samples instead, up to data.seq_len.
};

}  // namespace braid
