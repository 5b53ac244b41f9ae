// Phi-3, Phi-3.5 and Phi-4: a Llama whose files hold its projections fused. It may rotate only a part of each head, and
// its long contexts come from LongRoPE.

#include <nlohmann/json.hpp>

#include "core/check.h"
#include "models/config_json.h"
#include "models/families/llama.h"
#include "models/shape.h"

namespace braid {
namespace {

void check_phi3(const Config& config, const ModelShape& shape) {
  if (!shape.rope_scaling) return;
  require<ConfigError>(shape.rope_scaling->type == RopeKind::longrope,
                       "{} is {}, but Transformers loads a phi3 only with longrope; use that, or model.rope_theta",
                       locate_shape_field(config, "rope_scaling.type"), name_of(shape.rope_scaling->type));
  require<ConfigError>(shape.head_size * shape.heads == shape.hidden,
                       "{} ({}) must be model.hidden / model.heads for a phi3 with longrope",
                       locate_shape_field(config, "head_size"), shape.head_size);
}

ModelShape read_phi3(const JsonField& root) {
  config_json::require_flag(root["lm_head_bias"], false, "a bias in the head");
  ModelShape shape = read_llama_config(
      root,
      {.arch = "phi3", .hidden = 3072, .layers = 32, .heads = 32, .ffn = 8192, .vocab = 32064, .positions = 4096});
  if (const JsonField tokens = root["sliding_window"]; tokens.present())
    shape.window = SlidingWindow{tokens.integer(1, most::count)};
  return shape;
}

void write_phi3(const ModelShape& shape, nlohmann::json& root) {
  write_llama_config(shape, root);
  if (!shape.rope_scaling && shape.positions > 0) root["original_max_position_embeddings"] = shape.positions;
  root["partial_rotary_factor"] = shape.partial_rotary_factor;
  root["sliding_window"] = shape.window ? nlohmann::json(shape.window->tokens) : nullptr;
}

}  // namespace

Family phi3_family() {
  Family family = llama_family();
  family.name = "phi3";
  family.title = "Phi-3";
  family.fused_projections = true;
  family.features = {"sliding_window", "partial_rotary_factor"};
  family.check_shape = check_phi3;
  family.model_class = "Phi3ForCausalLM";
  family.special_ids = {{"bos_token_id", 1}, {"eos_token_id", 32000}, {"pad_token_id", 32000}};
  family.adopted_code = "modeling_phi3.Phi3ForCausalLM";
  family.only_longrope_from = 4096;
  family.read_config = read_phi3;
  family.write_config = write_phi3;
  return family;
}

}  // namespace braid
