#include "data/encoder.h"

#include "config/fields.h"
#include "core/check.h"
#include "io/folders.h"

namespace braid {
namespace {

// A number is an id, although it may be a token's text too.
int32_t id_of_eos(const Tokenizer& tokenizer, const std::string& token, const Config& config) {
  const std::optional<uint64_t> number = settings::parse_whole(token);
  if (number && *number < static_cast<uint64_t>(tokenizer.vocab())) return static_cast<int32_t>(*number);
  if (const std::optional<int32_t> id = tokenizer.id_of(token); id && !number) return *id;
  fail<ConfigError>("{} is {}, which is no token or id of {}; give one, such as from its added_tokens",
                    config.locate("data.eos_token"), token, tokenizer.path().string());
}

}  // namespace

Encoder::Encoder(Tokenizer tokenizer, const Config& config)
    : prefix_(tokenizer.prefix_ids()), eos_(tokenizer.eos_id()), chat_name_(config.data.chat_template.value_or("")) {
  if (config.data.eos_token) eos_ = id_of_eos(tokenizer, *config.data.eos_token, config);
  std::optional<ChatKind> kind;
  if (!chat_name_.empty()) kind = chat_name_ == "chatml" ? ChatKind::chatml : ChatKind::llama3;
  try {
    chat_.emplace(tokenizer, kind);
  } catch (const ConfigError& error) {
    if (kind) fail<ConfigError>("{}: {}", config.locate("data.chat_template"), error.what());
    why_no_chat_ = error.what();
  }
  tokenizer_ = std::move(tokenizer);
}

Encoder Encoder::of(const Config& config) {
  const DataConfig& data = config.data;
  if (!data.tokenizer || data.tokenizer == byte_tokenizer) {
    require<ConfigError>(!data.eos_token && !data.chat_template,
                         "{} needs a tokenizer, since nothing is added to bytes; leave it out, or give a tokenizer",
                         config.locate(data.eos_token ? "data.eos_token" : "data.chat_template"));
    return {};
  }
  const std::filesystem::path path = settings::resolve_path(*data.tokenizer, {});
  require<ConfigError>(is_present(path), "{}: {} does not exist; give bytes, or a tokenizer.json or its folder",
                       config.locate("data.tokenizer"), path.string());
  return {Tokenizer::load(is_folder(path) ? path / "tokenizer.json" : path), config};
}

std::string Encoder::stamp() const {
  return tokenizer_ ? fmt::format("{} {} {}\n", tokenizer_->fingerprint(), eos_.value_or(-1), chat_name_) : "bytes\n";
}

// The prompt is encoded by itself, as it is when the model is asked to complete it.
void Encoder::encode(const Record& record, Encoded& encoded) const {
  if (record.kind == Record::Kind::chat) return encode_chat(record.messages, encoded);
  if (record.prompt.empty() && record.text.empty()) return;
  const int64_t begin = std::ssize(encoded.ids);
  if (!record.prompt.empty()) {
    add_ids(record.prompt, /*starts=*/true, /*ends=*/false, encoded.ids);
    encoded.prompts.push_back({begin, std::ssize(encoded.ids)});
  }
  add_ids(record.text, /*starts=*/record.prompt.empty(), /*ends=*/true, encoded.ids);
  encoded.ends.push_back(std::ssize(encoded.ids));
  ++(record.kind == Record::Kind::text ? encoded.documents.texts : encoded.documents.completions);
}

void Encoder::encode(std::string_view part, bool starts, bool ends, Encoded& encoded) const {
  add_ids(part, starts, ends, encoded.ids);
  if (!ends) return;
  encoded.ends.push_back(std::ssize(encoded.ids));
  ++encoded.documents.texts;
}

// Text that a template has rendered spells its own BOS and EOS, often with a line break outside of them, which goes.
// No cut falls within an added token or the blanks beside it, so a document's first and last parts show them.
void Encoder::add_ids(std::string_view part, bool starts, bool ends, std::vector<int32_t>& ids) const {
  if (!tokenizer_) {
    for (const char byte : part) ids.push_back(static_cast<unsigned char>(byte));
    return;
  }
  if (!eos_) {
    fail<ConfigError>("{} names no end-of-text token, which must follow each document; set data.eos_token",
                      tokenizer_->path().string());
  }
  std::vector<int32_t> own;
  tokenizer_->encode(part, own, /*continues=*/!starts);
  auto first = own.begin();
  auto last = own.end();
  if (starts && !prefix_.empty()) {
    const auto visible = std::find_if(first, last, [&](int32_t id) { return !is_blank(id); });
    const auto [after, unmatched] = std::mismatch(visible, last, prefix_.begin(), prefix_.end());
    if (unmatched == prefix_.end()) first = after;
    ids.insert(ids.end(), prefix_.begin(), prefix_.end());
  }
  if (ends) {
    auto visible_end = last;
    while (visible_end != first && visible_end[-1] != *eos_ && is_blank(visible_end[-1])) --visible_end;
    if (visible_end != first && visible_end[-1] == *eos_) last = visible_end - 1;
  }
  ids.insert(ids.end(), first, last);
  if (ends) ids.push_back(*eos_);
}

bool Encoder::is_blank(int32_t id) const {
  const std::string text = decode({&id, 1});
  return text.find_first_not_of(" \t\r\n") == text.npos;
}

const ChatTemplate& Encoder::chat() const {
  if (!chat_) throw DataError(why_no_chat_);
  return *chat_;
}

// The template has its own start and end.
void Encoder::encode_chat(std::span<const Message> messages, Encoded& encoded) const {
  const ChatTemplate::Encoded chat = this->chat().encode(messages, /*generation_prompt=*/false);
  for (size_t i = 0; i < chat.ids.size(); ++i) {
    const int64_t token = std::ssize(encoded.ids);
    encoded.ids.push_back(chat.ids[i]);
    if (chat.answer[i]) continue;
    if (encoded.prompts.empty() || encoded.prompts.back().end < token) encoded.prompts.push_back({token, token});
    ++encoded.prompts.back().end;
  }
  ++encoded.documents.chats;
  encoded.ends.push_back(std::ssize(encoded.ids));
}

size_t Encoder::last_cut(std::string_view text) const { return tokenizer_ ? tokenizer_->safe_cut(text) : text.size(); }

std::string Encoder::decode(std::span<const int32_t> ids) const {
  return tokenizer_ ? tokenizer_->decode(ids, /*starts_text=*/false) : std::string(ids.begin(), ids.end());
}

}  // namespace braid
