#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <braid/core/range.h>

namespace braid {
namespace tokenizer {
struct DeclaredToken;
}

/// The BPE tokenizer of a `tokenizer.json`. Copies share it, and any number of threads may use it at once.
class Tokenizer {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
    bool special;
  };

  struct TemplateSource {
    std::string text;
    std::string place;  ///< For messages.
  };

  /// Also reads tokenizer_config.json, special_tokens_map.json, added_tokens.json and the chat templates, if they are
  /// beside it. `more_tokens` become special tokens, with the next ids unless they have one. Throws a DataError that
  /// names whatever is damaged or not supported.
  static Tokenizer load(const std::filesystem::path& tokenizer_json, std::vector<std::string> more_tokens = {});

  /// Appends the ids that the `tokenizers` library gives with add_special_tokens=False. `continues` says that the text
  /// follows a safe_cut(), so that it gets no leading space. Throws a DataError if the text is not UTF-8.
  void encode(std::string_view text, std::vector<int32_t>& ids, bool continues = false) const;
  /// The same ids, for a document in pieces that are cut anywhere and end with an empty one. It holds about 64 KiB
  /// of text, or the longest stretch without a safe cut.
  void encode(const std::function<std::string_view()>& next_piece,
              const std::function<void(std::span<const int32_t>)>& emit, bool continues = false) const;
  /// As the first encode(). It gives the ids that each range of bytes touches.
  std::vector<Range> encode_with_ranges(std::string_view text, std::span<const Range> bytes,
                                        std::vector<int32_t>& ids) const;
  /// Where `text` spells added tokens.
  std::vector<Match> find_added_tokens(std::string_view text) const;
  /// The last place in any part of a document where both sides, encoded apart, give the ids of the whole. 0 if none.
  size_t safe_cut(std::string_view text) const;
  /// What the post-processor puts before a text, such as Llama's BOS.
  std::vector<int32_t> prefix_ids() const;

  /// Raw bytes, which may end inside a character, so that the results of successive calls add up to the text. Ids
  /// without a token give nothing. `starts_text` drops the leading space that encoding adds.
  std::string decode(std::span<const int32_t> ids, bool starts_text) const;

  std::optional<int32_t> id_of(std::string_view token) const;
  /// The text that gives this id.
  std::string name_of(int32_t id) const;
  std::optional<int32_t> eos_id() const;
  /// The tokens that have a role, by such names as "bos_token".
  const std::map<std::string, std::string>& named_tokens() const;
  /// By id.
  const std::map<int32_t, tokenizer::DeclaredToken>& added_tokens() const;
  /// Whether load() was given any.
  bool has_more_tokens() const;
  /// The ids of those that the files did not have, in order.
  const std::vector<int32_t>& new_ids() const;
  /// One more than the highest id.
  int64_t vocab() const;
  /// By name. One without a name is "default".
  const std::map<std::string, TemplateSource>& chat_templates() const;
  const std::filesystem::path& path() const;
  /// Changes with the content of all that load() reads.
  std::string fingerprint() const;

 private:
  struct State;

  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// The chat templates that have a file of their own in a tokenizer's folder, by name.
std::map<std::string, std::filesystem::path> chat_template_files(const std::filesystem::path& folder);

}  // namespace braid
