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

// Files that name no BOS leave it to the defaults of Transformers' classes, which is the token before each text.
std::map<std::string, std::string> read_named_tokens(const TokenizerFiles& files, const std::string& first) {
  std::map<std::string, std::string> named;
  if (!first.empty()) named["bos_token"] = first;
  for (const JsonField& file : {files.special_tokens, files.config}) {
    for (const auto& [name, token] : file.members()) {
      if (!name.ends_with("_token") || name.starts_with("add_")) continue;
      if (token.is_text() || (token.is_object() && token["content"].is_text()))
        named[name] = (token.is_text() ? token : token["content"]).text();
    }
  }
  return named;
}

// As in Transformers, templates in files of their own replace all in tokenizer_config.json.
std::map<std::string, Tokenizer::TemplateSource> read_templates(const fs::path& folder, const JsonField& field) {
  std::map<std::string, Tokenizer::TemplateSource> templates;
  const auto add = [&](const std::string& name, std::string text, std::string place) {
    if (!text.empty()) templates[name] = {std::move(text), std::move(place)};
  };
  for (const auto& [name, file] : chat_template_files(folder)) add(name, text_if_there(file), file);
  if (!templates.empty() || !field.present()) return templates;
  const std::string config = folder / "tokenizer_config.json";
  if (!field.is_list()) add("default", field.text(), config + ", chat_template");
  for (const JsonField& named : field.is_list() ? field.items() : std::vector<JsonField>{})
    add(named["name"].text(), named["template"].text(),
        fmt::format("{}, chat_template {}", config, named["name"].text()));
  return templates;
}

}  // namespace

struct Tokenizer::State {
  explicit State(const TokenizerFiles& files) : pipeline(files), decoder(files.tokenizer["decoder"]) {}

  Pipeline pipeline;
  tokenizer::Decoder decoder;
  std::vector<int32_t> prefix;
  std::optional<int32_t> eos;
  tokenizer::AddedTokens spelled;  // as they are written, without their rules for what stands beside them
  std::map<std::string, std::string> named_tokens;
  std::map<std::string, TemplateSource> chat_templates;
  bool has_more_tokens = false;
  fs::path path;
  std::string fingerprint;
};

std::map<std::string, fs::path> chat_template_files(const fs::path& folder) {
  std::map<std::string, fs::path> files;
  if (is_present(folder / "chat_template.jinja")) files["default"] = folder / "chat_template.jinja";
  const fs::path more = folder / "additional_chat_templates";
  for (const fs::path name : is_folder(more) ? list_folder(more) : std::vector<std::string>{}) {
    if (name.extension() == ".jinja") files[name.stem()] = more / name;
  }
  return files;
}

Tokenizer Tokenizer::load(const fs::path& tokenizer_json, std::vector<std::string> more_tokens) {
  require<DataError>(tokenizer_json.extension() != ".model",
                     "{}: SentencePiece and tiktoken files are not supported; give the model's tokenizer.json",
                     tokenizer_json.string());
  const fs::path config_file = tokenizer_json.parent_path() / "tokenizer_config.json";
  const fs::path special_file = tokenizer_json.parent_path() / "special_tokens_map.json";
  const fs::path added_file = tokenizer_json.parent_path() / "added_tokens.json";
  const TokenizerFiles files{.tokenizer = JsonField::load(tokenizer_json, most_file_bytes),
                             .config = json_if_there(config_file),
                             .special_tokens = json_if_there(special_file),
                             .added_tokens = json_if_there(added_file),
                             .more_tokens = std::move(more_tokens)};
  const auto state = std::make_shared<State>(files);
  state->path = tokenizer_json;
  state->has_more_tokens = !files.more_tokens.empty();
  state->prefix = read_prefix(files.tokenizer["post_processor"], state->pipeline.vocab());
  state->eos = read_eos(files.special("eos_token"), state->pipeline);
  for (const auto& [id, token] : state->pipeline.added_tokens()) state->spelled.add(token.content, {id});
  state->named_tokens =
      read_named_tokens(files, state->prefix.empty() ? "" : Tokenizer(state).name_of(state->prefix[0]));
  state->chat_templates = read_templates(tokenizer_json.parent_path(), files.config["chat_template"]);

  std::string checksums;
  for (const fs::path& file : {tokenizer_json, config_file, special_file, added_file})
    checksums += checksum_of(text_if_there(file));
  for (const auto& [name, source] : state->chat_templates) checksums += checksum_of(name + source.text);
  for (const std::string& token : files.more_tokens) checksums += checksum_of(token);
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

std::vector<Range> Tokenizer::encode_with_ranges(std::string_view text, std::span<const Range> bytes,
                                                 std::vector<int32_t>& ids) const {
  require_encodable(text, 0);
  return state_->pipeline.encode_with_ranges(text, bytes, ids);
}

std::vector<Tokenizer::Match> Tokenizer::find_added_tokens(std::string_view text) const {
  std::vector<int32_t> ids;
  std::vector<tokenizer::TokenEnd> ends;
  state_->spelled.split(text, ids, [](std::string_view) {}, &ends);
  std::vector<Match> matches;
  for (size_t i = 0; i < ids.size(); ++i) {
    const tokenizer::DeclaredToken& token = added_tokens().at(ids[i]);
    matches.push_back({ends[i].bytes - token.content.size(), ends[i].bytes, ids[i], token.special});
  }
  return matches;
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

std::string Tokenizer::name_of(int32_t id) const {
  const auto added = added_tokens().find(id);
  return added != added_tokens().end() ? added->second.content : decode({&id, 1}, /*starts_text=*/false);
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const { return state_->pipeline.id_of(token); }
std::optional<int32_t> Tokenizer::eos_id() const { return state_->eos; }
bool Tokenizer::has_more_tokens() const { return state_->has_more_tokens; }
const std::vector<int32_t>& Tokenizer::new_ids() const { return state_->pipeline.new_ids(); }
int64_t Tokenizer::vocab() const { return state_->pipeline.vocab(); }
const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return state_->named_tokens; }
const std::map<int32_t, tokenizer::DeclaredToken>& Tokenizer::added_tokens() const {
  return state_->pipeline.added_tokens();
}
const std::map<std::string, Tokenizer::TemplateSource>& Tokenizer::chat_templates() const {
  return state_->chat_templates;
}
const fs::path& Tokenizer::path() const { return state_->path; }
std::string Tokenizer::fingerprint() const { return state_->fingerprint; }

}  // namespace braid
