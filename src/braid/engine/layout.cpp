#include "braid/engine/layout.h"

#include "braid/core/check.h"
#include "braid/engine/backend.h"

namespace braid {
namespace {

constexpr int64_t most_ranks = int64_t{1} << 20;

void check_tensor_degree(const Config& config, const ModelShape& shape) {
  const int64_t most = std::min(shape.ffn, shape.vocab);
  const auto works = [&](int64_t degree) { return shape.kv_heads % degree == 0 && degree <= most; };
  if (works(config.parallel.tensor)) return;

  std::string degrees = "1";
  for (int64_t degree = 2; degree <= shape.kv_heads; ++degree) {
    if (works(degree)) degrees += fmt::format(", {}", degree);
  }
  const std::string obstacle =
      config.parallel.tensor > most
          ? fmt::format("exceeds the model's ffn ({}) or vocab ({})", shape.ffn, shape.vocab)
          : fmt::format("does not divide the model's {} heads and {} KV heads", shape.heads, shape.kv_heads);
  fail<ConfigError>("{} is {}, which {}. Use one of: {}.", config.locate("parallel.tensor"), config.parallel.tensor,
                    obstacle, degrees);
}

}  // namespace

int resolve_layout(const Config& config, const ModelShape& shape, std::optional<int> ranks) {
  const ParallelConfig& parallel = config.parallel;
  check_tensor_degree(config, shape);
  require<ConfigError>(parallel.pipeline <= shape.layers, "{} is {}, but the model has only {} layers. Use at most {}.",
                       config.locate("parallel.pipeline"), parallel.pipeline, shape.layers, shape.layers);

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
  return static_cast<int>(data);
}

}  // namespace braid
