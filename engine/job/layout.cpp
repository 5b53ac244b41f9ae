#include "engine/job/layout.h"

#include <numeric>

#include "core/check.h"
#include "engine/backend/backend.h"

namespace braid {
namespace {

constexpr int64_t most_ranks = int64_t{1} << 20;

void check_layers_per_stage(const Config& config, ModelDepth depth, const Pipeline& pipeline) {
  const std::vector<int64_t>& layers = config.parallel.layers_per_stage;
  const std::string key = config.locate("parallel.layers_per_stage");
  require<ConfigError>(std::ssize(layers) == pipeline.chunks(),
                       "{} has {} numbers, but needs one for each of pipeline {} × chunks {}, in the model's order.",
                       key, layers.size(), pipeline.stages, pipeline.chunks_per_stage);
  const int64_t total = std::accumulate(layers.begin(), layers.end(), int64_t{0});
  require<ConfigError>(total == depth.layers, "{} adds up to {}, but the model has {} layers.", key, total,
                       depth.layers);
  for (size_t i = 1; i + 1 < layers.size(); ++i) {
    require<ConfigError>(layers[i] > 0, "{} leaves a chunk empty. Only the first and the last may have no layer.", key);
  }
}

void check_pipeline(const Config& config, ModelDepth depth) {
  const Pipeline pipeline = pipeline_of(config.parallel);
  const int usual = pipeline_of({.schedule = pipeline.kind}).chunks_per_stage;
  require<ConfigError>(pipeline.kind == ScheduleKind::interleaved || pipeline.chunks_per_stage == usual,
                       "{} is {}, but this schedule takes {}. Leave it out, or set parallel.schedule: interleaved.",
                       config.locate("parallel.chunks"), pipeline.chunks_per_stage, usual);
  if (!config.parallel.layers_per_stage.empty()) return check_layers_per_stage(config, depth, pipeline);
  require<ConfigError>(
      pipeline.chunks() <= depth.most_chunks,
      "{}: pipeline {} × chunks {} cuts the model into {} parts, but it has only {} layers. Use fewer.",
      config.locate("parallel.pipeline"), pipeline.stages, pipeline.chunks_per_stage, pipeline.chunks(),
      depth.most_chunks);
}

}  // namespace

Pipeline pipeline_of(const ParallelConfig& parallel) {
  const bool several = parallel.schedule == ScheduleKind::interleaved || parallel.schedule == ScheduleKind::zbv;
  return {parallel.schedule, parallel.pipeline, parallel.chunks.value_or(several ? 2 : 1)};
}

void check_tensor_degree(const Config& config, const ModelShape& shape) {
  for (const auto& [count, what] :
       {std::pair{shape.heads, "query heads"}, {shape.ffn, "feed-forward channels"}, {shape.vocab, "token ids"}}) {
    require<ConfigError>(config.parallel.tensor <= count,
                         "{} is {}, but the model has only {} {}, and each rank needs one. Use at most {}.",
                         config.locate("parallel.tensor"), config.parallel.tensor, count, what,
                         std::min({shape.heads, shape.ffn, shape.vocab}));
  }
}

int resolve_layout(const Config& config, ModelDepth depth, std::optional<int> ranks) {
  const ParallelConfig& parallel = config.parallel;
  check_pipeline(config, depth);

  const int64_t replica = int64_t{parallel.tensor} * parallel.pipeline;
  const auto filling = [&] { return std::max<int64_t>(1, (ranks ? *ranks : count_devices(config)) / replica); };
  const int64_t data = parallel.data ? *parallel.data : filling();
  const std::string layout =
      fmt::format("{}: data {} × tensor {} × pipeline {}", config.locate(parallel.data ? "parallel.data" : "parallel"),
                  data, parallel.tensor, parallel.pipeline);
  require<ConfigError>(data <= most_ranks / replica, "{} is more than {} ranks. Use smaller degrees.", layout,
                       most_ranks);
  require<ConfigError>(!ranks || *ranks == data * replica,
                       "{} needs {} ranks, but the job has {}. Change the degrees or the number of processes.", layout,
                       data * replica, ranks.value_or(0));
  require<ConfigError>(data % parallel.shard_size.value_or(1) == 0,
                       "{} is {}, which does not divide the data degree, {}.", config.locate("parallel.shard_size"),
                       parallel.shard_size.value_or(1), data);
  return static_cast<int>(data);
}

}  // namespace braid
