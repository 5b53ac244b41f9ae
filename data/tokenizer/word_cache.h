#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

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

}  // namespace braid::tokenizer
