#include "models/shape.h"

#include <algorithm>

#include "config/keys.h"
#include "core/check.h"
#include "models/family.h"

namespace braid {
namespace {

constexpr int64_t byte_vocab = 256;

std::optional<RopeScaling> new_rope_scaling(const Config& config) {
  const RopeScalingConfig& given = config.model.rope_scaling;
  if (!given.factor && !given.low_freq_factor && !given.high_freq_factor && !given.original_positions) return {};
  require<ConfigError>(given.factor.has_value(), "{} is missing; set it, such as to 8, or leave out the whole section",
                       config.locate("model.rope_scaling.factor"));
  RopeScaling scaling{.factor = given.factor.value_or(1)};
  scaling.low_freq_factor = given.low_freq_factor.value_or(scaling.low_freq_factor);
  scaling.high_freq_factor = given.high_freq_factor.value_or(scaling.high_freq_factor);
  scaling.original_positions = given.original_positions.value_or(scaling.original_positions);
  require<ConfigError>(scaling.high_freq_factor > scaling.low_freq_factor,
                       "{} ({}) must be above low_freq_factor ({}); change one of them",
                       config.locate("model.rope_scaling.high_freq_factor"), scaling.high_freq_factor,
                       scaling.low_freq_factor);
  return scaling;
}

ModelShape new_shape(const Config& config, const Family& family) {
  ModelShape shape{.arch = std::string(family.name),
                   .vocab = byte_vocab,
                   .positions = config.data.seq_len,
                   .tie_embeddings = family.ties_embeddings};
  for_each_shape_field([&](const auto& field) {
    if (field.key) shape.*field.member = (config.model.*field.key).value_or(shape.*field.member);
  });
  for (const auto& [key, value] :
       {std::pair{"model.hidden", shape.hidden}, {"model.layers", shape.layers}, {"model.heads", shape.heads}}) {
    require<ConfigError>(value > 0, "{} is missing; give the model's hidden, layers and heads, or set model.from",
                         config.locate(key));
  }
  require<ConfigError>(shape.hidden % shape.heads == 0, "{} ({}) does not divide model.hidden ({}); change one of them",
                       config.locate("model.heads"), shape.heads, shape.hidden);
  if (!config.model.kv_heads) shape.kv_heads = shape.heads;
  if (!config.model.head_size) shape.head_size = shape.hidden / shape.heads;
  if (!config.model.ffn) shape.ffn = family.usual_ffn(shape.hidden);
  shape.rope_scaling = new_rope_scaling(config);
  return shape;
}

std::string stored_folder(const Config& config) {
  return config.checkpoint.from.empty() ? config.model.from : config.checkpoint.from;
}

// Compares the keys as written, which covers every type and gives the words for the message.
void check_agreement(const Config& config, const ModelShape& stored) {
  Config given = config;
  Config actual = config;
  write_shape(actual.model, stored);
  actual.model.head_size = stored.head_size;
  const auto given_keys = settings::keys_of(given);
  const auto actual_keys = settings::keys_of(actual);
  for (size_t i = 0; i < given_keys.size(); ++i) {
    const std::string asked = given_keys[i].field.write().text;
    const std::string held = actual_keys[i].field.write().text;
    require<ConfigError>(asked.empty() || asked == held, "{} is {}, but the model in {} has {}; leave the key out",
                         config.locate(std::string(given_keys[i].name)), asked, stored_folder(config),
                         held.empty() ? "none" : held);
  }
}

void check_learned_positions(const Config& config, const ModelShape& shape) {
  require<ConfigError>(!config.model.rope_theta && !shape.rope_scaling,
                       "{} does not apply to {}, which learns its positions; leave it out",
                       config.locate(shape.rope_scaling ? "model.rope_scaling.factor" : "model.rope_theta"),
                       shape.arch);
  require<ConfigError>(config.data.seq_len <= shape.positions,
                       "{} ({}) is past the {} positions of the model in {}; lower it", config.locate("data.seq_len"),
                       config.data.seq_len, shape.positions, stored_folder(config));
}

void check_possible(const Config& config, const ModelShape& shape) {
  require<ConfigError>(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0,
                       "{} ({}) does not divide model.heads ({}); choose a divisor",
                       locate_shape_field(config, "kv_heads"), shape.kv_heads, shape.heads);
  require<ConfigError>(shape.head_size <= most::width / shape.heads,
                       "{} ({}) times {} heads is wider than {}; lower one of them",
                       locate_shape_field(config, "head_size"), shape.head_size, shape.heads, most::width);
  const Family& family = family_of(shape);
  if (family.check_shape) family.check_shape(config, shape);
  if (family.learned_positions) return check_learned_positions(config, shape);
  require<ConfigError>(shape.head_size % 2 == 0,
                       "{} gives a head size of {}, but rotary embeddings need an even one; change model.head_size, "
                       "model.heads or model.hidden",
                       locate_shape_field(config, config.model.head_size ? "head_size" : "heads"), shape.head_size);
  if (shape.window && config.data.seq_len > shape.window->tokens) {
    fail<ConfigError>(
        "{0} ({1}) is longer than the sliding_window of the model in {2}, which Braid does not implement; "
        "lower it to {3}",
        config.locate("data.seq_len"), config.data.seq_len, stored_folder(config), shape.window->tokens);
  }
}

}  // namespace

std::string locate_shape_field(const Config& config, const std::string& name) {
  return config.model.from.empty() ? config.locate("model." + name) : config.locate("model.from") + ": " + name;
}

ModelShape resolve_shape(const Config& config, const std::optional<ModelShape>& stored) {
  const Family& named = family_of(config);
  if (stored) check_agreement(config, *stored);
  ModelShape shape = stored ? *stored : new_shape(config, named);
  check_possible(config, shape);
  shape.positions = std::max(shape.positions, config.data.seq_len);
  return shape;
}

ModelShape adapt_shape(ModelShape source, const Config& config) {
  source.rope_theta = config.model.rope_theta.value_or(source.rope_theta);
  source.rope_scaling = new_rope_scaling(config);
  source.norm_eps = config.model.norm_eps.value_or(source.norm_eps);
  return source;
}

void write_shape(ModelConfig& model, const ModelShape& shape) {
  model.arch = shape.arch;
  for_each_shape_field([&](const auto& field) {
    if (field.key) model.*field.key = shape.*field.member;
  });
  if (shape.head_size * shape.heads == shape.hidden) model.head_size.reset();
  if (family_of(shape).learned_positions) model.rope_theta.reset();
  model.rope_scaling = {};
  if (const auto& scaling = shape.rope_scaling) {
    model.rope_scaling = {scaling->factor, scaling->low_freq_factor, scaling->high_freq_factor,
                          scaling->original_positions};
  }
}

}  // namespace braid
