#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/regex.h"
#include "data/tokenizer/steps.h"

namespace braid::tokenizer {

/// Where a piece of text begins.
enum class Start { document, word, cut };

/// Whether the published split patterns all end a word between these characters, whatever surrounds them.
bool always_ends_word(char32_t left, char32_t right);

/// Splits normalized text into the words within which BPE merges.
class PreTokenizer {
 public:
  using Visit = std::function<void(std::string_view word)>;

  /// What becomes of the place between two characters. It is `joined` if it is within a word in any context.
  enum class Seam { split, joined, unknown };

  explicit PreTokenizer(const JsonField& field);

  /// Words are plain bytes, also where is_byte_level().
  void split(std::string_view text, Start start, const Visit& visit) const { split(0, text, start, visit); }
  /// Also changes the characters into those that the words have.
  Seam seam(char32_t& left, char32_t& right) const;
  bool is_byte_level() const { return byte_level_; }
  bool marks_only_first() const;

 private:
  /// What a Split does with its pattern's matches.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  struct Step {
    enum class Kind { pattern, digits, spaces } kind;
    std::optional<Regex> regex;              // pattern
    bool published = false;                  // pattern: always_ends_word() holds for it
    bool splits = false;                     // digits: between each two; spaces: before each
    std::string space;                       // spaces: what replaces them
    Prepend prepend = Prepend::never;        // spaces
    Behavior behavior = Behavior::isolated;  // pattern
    bool inverted = false;                   // pattern: what lies between its matches counts as the matches
    std::optional<char32_t> character;       // pattern: all that it matches, if that is one character
    bool keeps_suffixes = false;  // pattern: a word goes on over an apostrophe, in spite of always_ends_word()
  };

  static Behavior read_behavior(const JsonField& field);
  void add_pattern(const JsonField& pattern, Behavior behavior, bool inverted);
  /// Also visits the parts that the step removes.
  static void split_by_pattern(const Step& step, std::string_view text,
                               const std::function<void(std::string_view part, bool kept)>& visit);
  void split(size_t index, std::string_view text, Start start, const Visit& visit) const;

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace braid::tokenizer
