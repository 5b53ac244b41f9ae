#include <braid/config/model_shape.h>

#include <bit>

#include "config/keys.h"
#include "core/check.h"

namespace braid {
namespace {

constexpr int64_t byte_vocab = 256;

// SwiGLU has three matrices where GPT-2 has two, so 8/3 x hidden gives the same parameters. Llama rounds that up to a
// multiple of 256; narrow models take a finer step, which keeps them within 10% of it.
int64_t usual_ffn(Architecture arch, int64_t hidden) {
  if (arch == Architecture::gpt2) return 4 * hidden;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(hidden / 4)));
  return round_up(ceil_div(8 * hidden, 3), std::clamp<int64_t>(step, 1, 256));
}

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

ModelShape new_shape(const Config& config) {
  const ModelConfig& model = config.model;
  const auto required = [&](const std::optional<int64_t>& value, const std::string& key) {
    require<ConfigError>(value.value_or(0) > 0,
                         "{} is missing; give the model's hidden, layers and heads, or set model.from",
                         config.locate(key));
    return *value;
  };
  ModelShape shape;
  shape.arch = model.arch.value_or(shape.arch);
  shape.hidden = required(model.hidden, "model.hidden");
  shape.layers = required(model.layers, "model.layers");
  shape.heads = required(model.heads, "model.heads");
  require<ConfigError>(shape.hidden % shape.heads == 0, "{} ({}) does not divide model.hidden ({}); change one of them",
                       config.locate("model.heads"), shape.heads, shape.hidden);
  shape.kv_heads = model.kv_heads.value_or(shape.heads);
  shape.head_size = model.head_size.value_or(shape.hidden / shape.heads);
  shape.ffn = model.ffn.value_or(usual_ffn(shape.arch, shape.hidden));
  shape.vocab = model.vocab.value_or(byte_vocab);
  shape.positions = config.data.seq_len;
  shape.tie_embeddings = model.tie_embeddings.value_or(shape.arch == Architecture::gpt2);
  shape.rope_theta = model.rope_theta.value_or(shape.rope_theta);
  shape.rope_scaling = new_rope_scaling(config);
  shape.norm_eps = model.norm_eps.value_or(shape.norm_eps);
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

/// Starts a message about a part of the shape, which may have come from model.from.
std::string locate(const Config& config, const std::string& part) {
  return config.model.from.empty() ? config.locate("model." + part) : config.locate("model.from") + ": " + part;
}

void check_gpt2(const Config& config, const ModelShape& shape) {
  require<ConfigError>(shape.kv_heads == shape.heads, "{} ({}) must equal model.heads ({}) for gpt2; leave the key out",
                       locate(config, "kv_heads"), shape.kv_heads, shape.heads);
  require<ConfigError>(shape.head_size * shape.heads == shape.hidden,
                       "{} ({}) must be model.hidden / model.heads for gpt2; leave the key out",
                       locate(config, "head_size"), shape.head_size);
  require<ConfigError>(!config.model.rope_theta && !shape.rope_scaling,
                       "{} does not apply to gpt2, which learns its positions; leave it out",
                       config.locate(shape.rope_scaling ? "model.rope_scaling.factor" : "model.rope_theta"));
  require<ConfigError>(config.data.seq_len <= shape.positions,
                       "{} ({}) is past the {} positions of the model in {}; lower it", config.locate("data.seq_len"),
                       config.data.seq_len, shape.positions, stored_folder(config));
}

void check_possible(const Config& config, const ModelShape& shape) {
  require<ConfigError>(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0,
                       "{} ({}) does not divide model.heads ({}); choose a divisor", locate(config, "kv_heads"),
                       shape.kv_heads, shape.heads);
  require<ConfigError>(shape.head_size <= most::width / shape.heads,
                       "{} ({}) times {} heads is wider than {}; lower one of them", locate(config, "head_size"),
                       shape.head_size, shape.heads, most::width);
  if (shape.arch == Architecture::gpt2) return check_gpt2(config, shape);
  require<ConfigError>(shape.head_size % 2 == 0,
                       "{} gives a head size of {}, but rotary embeddings need an even one; change model.head_size, "
                       "model.heads or model.hidden",
                       locate(config, config.model.head_size ? "head_size" : "heads"), shape.head_size);
  if (shape.window && config.data.seq_len > shape.window->tokens) {
    fail<ConfigError>(
        "{0} ({1}) is longer than the sliding_window of the model in {2}, which Braid does not implement; "
        "lower it to {3}",
        config.locate("data.seq_len"), config.data.seq_len, stored_folder(config), shape.window->tokens);
  }
}

}  // namespace

ModelShape resolve_shape(const Config& config, const std::optional<ModelShape>& stored) {
  if (stored) check_agreement(config, *stored);
  ModelShape shape = stored ? *stored : new_shape(config);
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

void inherit_model(Config& config, const Config& source, const std::string& origin) {
  Config defaults;
  Config theirs = source;
  const auto usual = settings::keys_of(defaults);
  const auto inherited = settings::keys_of(theirs);
  const auto own = settings::keys_of(config);
  for (size_t i = 0; i < own.size(); ++i) {
    const std::string name(own[i].name);
    if (!name.starts_with("model.") || name == "model.from" || name == "model.init") continue;
    if (config.origins.contains(name) || own[i].field.write().text != usual[i].field.write().text) continue;
    own[i].field.read(inherited[i].field.write(), {});
    config.origins[name] = origin;
  }
}

void write_shape(ModelConfig& model, const ModelShape& shape) {
  model.arch = shape.arch;
  model.hidden = shape.hidden;
  model.layers = shape.layers;
  model.heads = shape.heads;
  model.kv_heads = shape.kv_heads;
  model.head_size = shape.head_size * shape.heads == shape.hidden ? std::nullopt : std::optional(shape.head_size);
  model.ffn = shape.ffn;
  model.vocab = shape.vocab;
  model.tie_embeddings = shape.tie_embeddings;
  if (shape.arch != Architecture::gpt2) model.rope_theta = shape.rope_theta;
  model.rope_scaling = {};
  if (const auto& scaling = shape.rope_scaling) {
    model.rope_scaling = {scaling->factor, scaling->low_freq_factor, scaling->high_freq_factor,
                          scaling->original_positions};
  }
  model.norm_eps = shape.norm_eps;
}

}  // namespace braid
