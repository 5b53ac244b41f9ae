#include "data/tokenizer/tokenizer.h"

#include "core/check.h"
#include "core/checksum.h"
#include "data/tokenizer/pipeline.h"
#include "data/tokenizer/steps.h"
#include "io/folders.h"
#include "io/text_file.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using tokenizer::Pipeline;
using tokenizer::TokenizerFiles;

constexpr size_t batch_bytes = 64 << 10;
constexpr int64_t most_file_bytes = 256 << 20;

// `offset` is the text's place in its document.
void require_encodable(std::string_view text, size_t offset) {
  const size_t at = find_broken_utf8(text);
  require<DataError>(at == text.npos, "the text is not valid UTF-8 at byte {}; save it as UTF-8", offset + at);
}

// A link that leads nowhere is reported, since going on without the file would give other ids.
std::string text_if_there(const fs::path& file) {
  return is_present(file) ? read_text_file(file, most_file_bytes) : "";
}

JsonField json_if_there(const fs::path& file) {
  return is_present(file) ? JsonField::load(file, most_file_bytes) : JsonField::parse("{}", file.string());
}

std::vector<int32_t> read_prefix(const JsonField& post_processor, int64_t vocab) {
  std::vector<int32_t> prefix;
  for (const JsonField& step : tokenizer::steps_of(post_processor, "processors")) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel") continue;  // it changes only offsets
    if (type != "TemplateProcessing") step["type"].refuse("only ByteLevel and TemplateProcessing are supported");
    auto place = prefix.begin();
    for (const JsonField& item : step["single"].items()) {
      if (item["Sequence"].present()) break;
      for (const JsonField& id : step["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
        place = prefix.insert(place, id.integer(0, vocab - 1)) + 1;
      }
    }
  }
  return prefix;
}

std::optional<int32_t> read_eos(const JsonField& token, const Pipeline& pipeline) {
  if (!token.present()) {  // GPT-2's files leave it to the defaults of Transformers' classes
    const std::optional<int32_t> id = pipeline.id_of("<|endoftext|>");
    return id ? id : pipeline.id_of("</s>");
  }
  const JsonField name = token.is_text() ? token : token["content"];
  const std::optional<int32_t> id = pipeline.id_of(name.text());
  if (!id) name.refuse("the tokenizer has no such token");
  return id;
}

std::string read_template(const JsonField& field) {
  if (!field.is_list()) return field.present() ? field.text() : "";
  for (const JsonField& named : field.items()) {
    if (named["name"].text() == "default") return named["template"].text();
  }
  return "";
}

}  // namespace

struct Tokenizer::State {
  explicit State(const TokenizerFiles& files) : pipeline(files), decoder(files.tokenizer["decoder"]) {}

  Pipeline pipeline;
  tokenizer::Decoder decoder;
  std::vector<int32_t> prefix;
  std::optional<int32_t> eos;
  std::string chat_template;
  fs::path path;
  std::string fingerprint;
};

Tokenizer Tokenizer::load(const fs::path& tokenizer_json) {
  require<DataError>(tokenizer_json.extension() != ".model",
                     "{}: SentencePiece and tiktoken files are not supported; give the model's tokenizer.json",
                     tokenizer_json.string());
  const fs::path config_file = tokenizer_json.parent_path() / "tokenizer_config.json";
  const fs::path special_file = tokenizer_json.parent_path() / "special_tokens_map.json";
  const fs::path added_file = tokenizer_json.parent_path() / "added_tokens.json";
  const fs::path template_file = tokenizer_json.parent_path() / "chat_template.jinja";
  const TokenizerFiles files{.tokenizer = JsonField::load(tokenizer_json, most_file_bytes),
                             .config = json_if_there(config_file),
                             .special_tokens = json_if_there(special_file),
                             .added_tokens = json_if_there(added_file)};
  const auto state = std::make_shared<State>(files);
  state->path = tokenizer_json;
  state->prefix = read_prefix(files.tokenizer["post_processor"], state->pipeline.vocab());
  state->eos = read_eos(files.special("eos_token"), state->pipeline);
  state->chat_template = text_if_there(template_file);
  if (state->chat_template.empty()) state->chat_template = read_template(files.config["chat_template"]);

  std::string checksums;
  for (const fs::path& file : {tokenizer_json, config_file, special_file, added_file, template_file}) {
    checksums += checksum_of(text_if_there(file));
  }
  state->fingerprint = checksum_of(checksums);
  return Tokenizer(state);
}

void Tokenizer::encode(std::string_view text, std::vector<int32_t>& ids, bool continues) const {
  require_encodable(text, 0);
  state_->pipeline.encode(text, continues, ids);
}

void Tokenizer::encode(const std::function<std::string_view()>& next_piece,
                       const std::function<void(std::span<const int32_t>)>& emit, bool continues) const {
  std::string held;
  std::vector<int32_t> ids;
  size_t offset = 0;
  const auto flush = [&](size_t bytes) {
    const std::string_view text(held.data(), bytes);
    require_encodable(text, offset);
    ids.clear();
    state_->pipeline.encode(text, continues || offset > 0, ids);
    if (!ids.empty()) emit(ids);
    held.erase(0, bytes);
    offset += bytes;
  };

  size_t goal = batch_bytes;
  for (std::string_view piece = next_piece(); !piece.empty(); piece = next_piece()) {
    while (!piece.empty()) {
      const std::string_view part = piece.substr(0, goal - held.size());
      held += part;
      piece.remove_prefix(part.size());
      if (held.size() < goal) break;
      if (const size_t cut = safe_cut(held)) flush(cut);
      goal = std::max(batch_bytes, 2 * held.size());  // doubling keeps the search linear where there are no cuts
    }
  }
  flush(held.size());
}

size_t Tokenizer::safe_cut(std::string_view text) const { return state_->pipeline.safe_cut(text); }
std::vector<int32_t> Tokenizer::prefix_ids() const { return state_->prefix; }

std::string Tokenizer::decode(std::span<const int32_t> ids, bool starts_text) const {
  std::string text;
  for (const int32_t id : ids) {
    const std::string_view token = state_->pipeline.token(id);
    if (!token.empty()) text += state_->decoder.decode(std::string(token), std::exchange(starts_text, false));
  }
  return text;
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const { return state_->pipeline.id_of(token); }
std::optional<int32_t> Tokenizer::eos_id() const { return state_->eos; }
int64_t Tokenizer::vocab() const { return state_->pipeline.vocab(); }
const std::string& Tokenizer::chat_template() const { return state_->chat_template; }
const fs::path& Tokenizer::path() const { return state_->path; }
std::string Tokenizer::fingerprint() const { return state_->fingerprint; }

}  // namespace braid
