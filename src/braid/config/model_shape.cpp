#include "braid/config/model_shape.h"

#include <bit>

#include "braid/config/keys.h"
#include "braid/core/check.h"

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
  shape.head_size = shape.hidden / shape.heads;
  shape.ffn = model.ffn.value_or(usual_ffn(shape.arch, shape.hidden));
  shape.vocab = model.vocab.value_or(byte_vocab);
  shape.positions = config.data.seq_len;
  shape.tie_embeddings = model.tie_embeddings.value_or(shape.arch == Architecture::gpt2);
  shape.rope_theta = model.rope_theta.value_or(shape.rope_theta);
  shape.norm_eps = model.norm_eps.value_or(shape.norm_eps);
  return shape;
}

// Compares the keys as written, which covers every type and gives the words for the message.
void check_agreement(const Config& config, const ModelShape& stored) {
  Config given = config;
  Config actual = config;
  write_shape(actual.model, stored);
  const auto given_keys = settings::keys_of(given);
  const auto actual_keys = settings::keys_of(actual);
  for (size_t i = 0; i < given_keys.size(); ++i) {
    const std::string asked = given_keys[i].field.write().text;
    const std::string held = actual_keys[i].field.write().text;
    require<ConfigError>(asked.empty() || asked == held, "{} is {}, but the model in {} has {}; leave the key out",
                         config.locate(std::string(given_keys[i].name)), asked, config.model.from.string(), held);
  }
}

void check_possible(const Config& config, const ModelShape& shape, bool stored) {
  const std::string kv_heads = stored ? config.locate("model.from") + ": kv_heads" : config.locate("model.kv_heads");
  const std::string heads = stored ? config.locate("model.from") + ": heads" : config.locate("model.heads");
  require<ConfigError>(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0,
                       "{} ({}) does not divide model.heads ({}); choose a divisor", kv_heads, shape.kv_heads,
                       shape.heads);
  if (shape.arch != Architecture::gpt2) {
    require<ConfigError>(shape.head_size % 2 == 0,
                         "{} ({}) gives a head size of {}, but rotary embeddings need an even one; change model.heads "
                         "or model.hidden",
                         heads, shape.heads, shape.head_size);
    return;
  }
  require<ConfigError>(shape.kv_heads == shape.heads, "{} ({}) must equal model.heads ({}) for gpt2; leave the key out",
                       kv_heads, shape.kv_heads, shape.heads);
  require<ConfigError>(!config.model.rope_theta, "{} does not apply to gpt2, which learns its positions; leave it out",
                       config.locate("model.rope_theta"));
  require<ConfigError>(config.data.seq_len <= shape.positions,
                       "{} ({}) is past the {} positions of the model in {}; lower it", config.locate("data.seq_len"),
                       config.data.seq_len, shape.positions, config.model.from.string());
}

}  // namespace

ModelShape resolve_shape(const Config& config, const std::optional<ModelShape>& stored) {
  if (stored) check_agreement(config, *stored);
  const ModelShape shape = stored ? *stored : new_shape(config);
  check_possible(config, shape, stored.has_value());
  return shape;
}

void write_shape(ModelConfig& model, const ModelShape& shape) {
  model.arch = shape.arch;
  model.hidden = shape.hidden;
  model.layers = shape.layers;
  model.heads = shape.heads;
  model.kv_heads = shape.kv_heads;
  model.ffn = shape.ffn;
  model.vocab = shape.vocab;
  model.tie_embeddings = shape.tie_embeddings;
  if (shape.arch != Architecture::gpt2) model.rope_theta = shape.rope_theta;
  model.norm_eps = shape.norm_eps;
}

}  // namespace braid
