#pragma once

#include <string>
#include <vector>

#include "data/tokenizer/unicode.h"
#include "io/json.h"

namespace braid::tokenizer {

/// The steps of a normalizer, pre-tokenizer, post-processor or decoder, whose Sequences hold theirs under `key`.
inline std::vector<JsonField> steps_of(const JsonField& field, const std::string& key, int depth = 0) {
  if (!field.present()) return {};
  if (field["type"].text() != "Sequence") return {field};
  std::vector<JsonField> steps;
  for (const JsonField& item : field[key].items()) {
    if (depth == 8) field.refuse("Sequences may nest only 8 deep");
    for (JsonField& step : steps_of(item, key, depth + 1)) steps.push_back(std::move(step));
    if (steps.size() > 32) field.refuse("it may have at most 32 steps");
  }
  return steps;
}

inline bool flag_or(const JsonField& field, bool otherwise) { return field.present() ? field.flag() : otherwise; }

inline std::string one_character(const JsonField& field) {
  std::string text = field.text();
  if (text.empty() || first_character(text).bytes != text.size()) field.refuse("must be one character");
  return text;
}

/// Which parts of a text get a leading space.
enum class Prepend { never, first, always };

inline Prepend prepend_scheme(const JsonField& metaspace) {
  if (!flag_or(metaspace["add_prefix_space"], true)) return Prepend::never;  // the older spelling
  const JsonField field = metaspace["prepend_scheme"];
  const std::string scheme = field.present() ? field.text() : "always";
  if (scheme != "always" && scheme != "first" && scheme != "never") field.refuse("must be always, first or never");
  return scheme == "always" ? Prepend::always : scheme == "first" ? Prepend::first : Prepend::never;
}

}  // namespace braid::tokenizer
