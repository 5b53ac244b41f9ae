#include "braid/config/spelling.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

namespace braid::settings {
namespace {

using Names = std::vector<std::string_view>;

// What other trainers call a setting, where that is too far from our name to be found by spelling.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> foreign_names{{
    {"learning_rate", "optimizer.lr"},
    {"max_grad_norm", "optimizer.clip_norm"},
    {"grad_clip", "optimizer.clip_norm"},
    {"batch_size", "train.global_batch"},
    {"max_iters", "train.steps"},
    {"dtype", "train.precision"},
    {"block_size", "data.seq_len"},
    {"sequence_length", "data.seq_len"},
    {"n_embd", "model.hidden"},
    {"n_layer", "model.layers"},
    {"n_head", "model.heads"},
    {"num_hidden_layers", "model.layers"},
    {"intermediate_size", "model.ffn"},
    {"dp", "parallel.data"},
    {"tp", "parallel.tensor"},
    {"pp", "parallel.pipeline"},
}};

std::string_view leaf_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }
std::string_view section_of(std::string_view key) {
  return key.find('.') == key.npos ? std::string_view() : key.substr(0, key.rfind('.'));
}

// Letters to insert, delete, replace or swap with their neighbour.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::vector<size_t>> cost(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (from[i - 1] != to[j - 1])});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

// The keys whose last part is nearest to that of `unknown`, if any is near. A name within another, such as "hidden" in
// "hidden_size", is near. Of equally near keys, those in the same section win.
Names nearest(std::string_view unknown, const Names& keys) {
  const std::string_view written = leaf_of(unknown);
  const size_t tolerated = std::clamp<size_t>(written.size() / 3, 1, 3);
  Names best;
  std::pair<size_t, size_t> best_score{tolerated + 2, 0};
  for (const std::string_view key : keys) {
    const std::string_view name = leaf_of(key);
    size_t distance = edit_distance(written, name);
    if (distance > tolerated) {
      const bool nested = written.find(name) != written.npos || name.find(written) != name.npos;
      if (!nested || std::min(written.size(), name.size()) < 3) continue;
      distance = tolerated + 1;
    }
    const std::pair score{distance, std::min<size_t>(edit_distance(section_of(unknown), section_of(key)), 3)};
    if (score < best_score) best.clear();
    if (score <= best_score) {
      best.push_back(key);
      best_score = score;
    }
  }
  return best;
}

// The names directly in `section`. Those at the top include the sections.
Names names_in(std::string_view section, const Names& keys) {
  Names names;
  for (const std::string_view key : keys) {
    if (!section.empty() && section_of(key) != section) continue;
    const std::string_view name = section.empty() ? key.substr(0, key.find('.')) : leaf_of(key);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

std::string advise_on_key(std::string_view unknown, const Names& keys) {
  const std::string written = lower_case(excerpt(unknown));
  const std::string_view section = section_of(written);
  for (const auto& [foreign, ours] : foreign_names) {
    if (leaf_of(written) == foreign) return fmt::format("did you mean {}?", ours);
  }
  const Names top = names_in({}, keys);
  Names candidates = keys;
  for (const std::string_view name : top) {
    if (std::ranges::count(keys, name) == 0) candidates.push_back(name);
  }
  if (const Names near = nearest(written, candidates); !near.empty()) {
    return fmt::format("did you mean {}?", join(near, "or"));
  }
  const Names siblings = names_in(section, keys);
  if (section.empty() || siblings.empty()) return fmt::format("the top level has {}", join(top, "and"));
  return fmt::format("{} has {}", section, join(siblings, "and"));
}

std::string join(const Names& words, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 < words.size() ? ", " : fmt::format(" {} ", conjunction);
    text += words[i];
  }
  return text;
}

std::string excerpt(std::string_view text) {
  size_t length = std::min({text.size(), text.find('\n'), size_t{60}});
  while (length < text.size() && length > 0 && (text[length] & 0xC0) == 0x80) --length;  // keep characters whole
  return std::string(text.substr(0, length)) + (length < text.size() ? "..." : "");
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

}  // namespace braid::settings
