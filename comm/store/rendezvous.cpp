#include "comm/store/rendezvous.h"

#include <algorithm>

#include "core/check.h"

namespace braid {

std::optional<std::vector<std::string>> Rendezvous::join(int rank, const Key& key, std::string value) {
  require<CommError>(places_[rank] == nullptr, "rank {} is in two gathers at once", rank);
  require<CommError>(std::ranges::count(key.members, rank) == 1, "rank {} is no member of its gather", rank);
  const auto entry = values_.try_emplace(key).first;
  entry->second[rank] = std::move(value);
  places_[rank] = &entry->first;
  if (entry->second.size() < key.members.size()) return std::nullopt;

  std::vector<std::string> values;
  for (const int member : key.members) {
    values.push_back(std::move(entry->second[member]));
    places_[member] = nullptr;
  }
  values_.erase(entry);
  return values;
}

std::vector<int> Rendezvous::awaited_by(int rank) const {
  if (places_[rank] == nullptr) return {};
  std::vector<int> awaited = places_[rank]->members;
  std::erase_if(awaited, [&](int member) { return places_[member] == places_[rank]; });
  return awaited;
}

std::optional<int> Rendezvous::deadlocked_with(int rank) const {
  for (const int other : awaited_by(rank)) {
    if (places_[other] != nullptr && std::ranges::count(places_[other]->members, rank) > 0) return other;
  }
  return std::nullopt;
}

}  // namespace braid
