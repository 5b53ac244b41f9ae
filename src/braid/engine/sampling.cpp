#include <cmath>
#include <set>

#include "braid/core/check.h"
#include "braid/core/random.h"
#include "braid/data/encoder.h"
#include "braid/engine/backend.h"
#include "braid/engine/decoder.h"
#include "braid/engine/inference.h"
#include "braid/engine/rank.h"
#include "braid/engine/token_choice.h"

namespace braid {
namespace {

struct Prompt {
  std::vector<int32_t> ids;
  std::set<int64_t> stops;  // the ids that end the text
};

Prompt encode_prompt(const Sampling& sampling, const Encoder& encoder, const TokenizerInfo& info) {
  Prompt prompt;
  if (const auto listed = info.special_ids.find("eos_token_id"); listed != info.special_ids.end()) {
    prompt.stops.insert(listed->second.begin(), listed->second.end());
  }
  if (const std::optional<int32_t> eos = encoder.eos()) prompt.stops.insert(*eos);
  if (sampling.chat) {
    const ChatTemplate& chat = encoder.chat();
    prompt.ids = chat.encode(std::array{Message{"user", sampling.prompt}}, /*generation_prompt=*/true).ids;
    prompt.stops.insert(chat.end_of_turn());
    return prompt;
  }
  Encoded text;
  encoder.encode(sampling.prompt, /*starts=*/true, /*ends=*/false, text);
  prompt.ids = std::move(text.ids);
  if (prompt.ids.empty() && encoder.eos()) prompt.ids.push_back(*encoder.eos());  // documents follow one
  return prompt;
}

void check(const Config& config, const Sampling& sampling) {
  require<ConfigError>(sampling.temperature >= 0 && std::isfinite(sampling.temperature),
                       "the temperature is {}, but must be a number from 0", sampling.temperature);
  require<ConfigError>(sampling.top_p > 0 && sampling.top_p <= 1, "top-p is {}, but must be above 0 and at most 1",
                       sampling.top_p);
  require<ConfigError>(sampling.max_tokens >= 1 && sampling.max_tokens <= 1 << 23,
                       "the most tokens to sample are {}, but must be from 1 to {}", sampling.max_tokens, 1 << 23);
  const ParallelConfig& parallel = config.parallel;
  require<ConfigError>(parallel.data.value_or(1) == 1 && parallel.tensor == 1 && parallel.pipeline == 1,
                       "sampling runs on one device; leave out parallel.data, parallel.tensor and parallel.pipeline");
}

}  // namespace

void sample_model(const Config& config, const Sampling& sampling,
                  const std::function<void(std::string_view)>& on_text) {
  check(config, sampling);
  const auto stored = StoredModel::open(config.model.from);
  const ModelShape& shape = stored->shape();
  const JobTokenizer tokenizer(config, stored.get());
  require<ConfigError>(!tokenizer.is_bytes() || config.data.tokenizer || shape.vocab <= 256,
                       "{} has {} token ids but no tokenizer; add data.tokenizer=PATH, or data.tokenizer=bytes",
                       config.model.from.string(), shape.vocab);
  const Encoder encoder = tokenizer.encoder();
  const Prompt prompt = encode_prompt(sampling, encoder, tokenizer.info());
  const int64_t given = std::ssize(prompt.ids);
  require<ConfigError>(given > 0, "the prompt is empty, and this model has no token to start from");
  require<DataError>(std::ranges::max(prompt.ids) < shape.vocab, "the prompt has the id {}, but the model has only {}",
                     std::ranges::max(prompt.ids), shape.vocab);

  // The last token is never read, so it needs no position.
  Config alone = config;
  alone.data = {.seq_len = given + sampling.max_tokens - 1};
  if (shape.arch == Architecture::gpt2) alone.data.seq_len = std::min(alone.data.seq_len, shape.positions);
  if (shape.window) alone.data.seq_len = std::min(alone.data.seq_len, shape.window->tokens);
  require<ConfigError>(given <= alone.data.seq_len, "the prompt has {} tokens, but the model takes only {} positions",
                       given, alone.data.seq_len);
  alone.parallel = {};
  alone.train.threads = config.train.threads.value_or(default_threads(World()));
  const Job job(alone, 1, {.purpose = JobPurpose::sample, .prompt_tokens = given});
  const World world;
  Rank rank(job, world, {});
  rank.io().load_weights(std::bind_front(&StoredModel::read, stored.get()));
  rank.io().publish();

  Decoder decoder(rank.trainer().stage(), alone.data.seq_len, shape.vocab);
  const RandomSequence random(sampling.seed, "sampling");
  std::vector<int32_t> next = prompt.ids;
  for (int64_t index = 0; given + index <= alone.data.seq_len; ++index) {
    const double uniform = random.words(index)[0] * 0x1p-32;
    next = {choose_token(decoder.extend(next), sampling.temperature, sampling.top_p, uniform)};
    if (prompt.stops.contains(next.front())) return;
    on_text(encoder.decode(next));
  }
}

}  // namespace braid
