#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "io/json.h"

namespace braid::tokenizer {

/// One thread's memory of the ids of recent short words, in 4 MiB. A word has one slot, which fills one cache line.
class WordCache {
 public:
  /// Appends the ids of a word that is not empty. If they are not known, `encode()` must append them.
  template <class Encode>
  void append(std::string_view word, std::vector<int32_t>& ids, const Encode& encode) {
    if (word.size() > sizeof Slot::word) return encode();
    Slot& slot = slots_[std::hash<std::string_view>()(word) % slot_count];
    if (word == std::string_view(slot.word.data(), slot.bytes)) {
      for (int index = 0; index < slot.count; ++index) ids.push_back(slot.ids[index]);
      return;
    }
    const size_t before = ids.size();
    encode();
    if (ids.size() - before > slot.ids.size()) return;
    slot.bytes = word.size();
    slot.count = ids.size() - before;
    std::ranges::copy(word, slot.word.begin());
    std::copy(ids.begin() + before, ids.end(), slot.ids.begin());
  }

 private:
  struct alignas(64) Slot {
    uint8_t bytes, count;
    std::array<char, 30> word;
    std::array<int32_t, 8> ids;
  };

  static constexpr size_t slot_count = 1 << 16;
  std::vector<Slot> slots_ = std::vector<Slot>(slot_count);
};

/// Byte-pair encoding of one word: its characters merge, the pair of lowest rank first, and the leftmost of those.
class Bpe {
 public:
  /// One thread's working memory.
  struct Scratch {
    struct Symbol {
      int32_t id;  // -1 once it has merged into the one before it
      int32_t previous, next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // a heap of rank << 32 | position
  };

  explicit Bpe(const JsonField& model);

  /// Appends the ids, in O(n log n) time.
  void encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;
  /// Whether a word may be cut between these characters, because no merge can join them.
  bool separates(char32_t left, char32_t right) const;

  std::optional<int32_t> id_of(std::string_view token) const;
  /// By id, and empty where there is none.
  const std::vector<std::string>& tokens() const { return tokens_; }
  int64_t size() const { return std::ssize(ids_); }

 private:
  struct Merge {
    uint32_t rank;
    int32_t id;
  };

  void read_merges(const JsonField& merges);
  int32_t id_of_character(char32_t code) const { return code < characters_.size() ? characters_[code] : -1; }
  void spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const;
  void merge(Scratch& scratch) const;

  std::vector<std::string> tokens_;
  std::unordered_map<std::string, int32_t> ids_;
  std::vector<int32_t> characters_;             // ids by code point, or -1
  std::array<int32_t, 256> fallback_;           // ids by byte, or -1
  std::unordered_map<uint64_t, Merge> merges_;  // by the pair of ids
  std::unordered_set<uint64_t> joined_;         // the pairs of characters that meet in some merge
  std::optional<int32_t> unknown_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;  // for a word that is a token itself
};

}  // namespace braid::tokenizer
