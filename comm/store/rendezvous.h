#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid {

/// The gathers in progress. A rank is in at most one, and a finished one leaves nothing behind.
class Rendezvous {
 public:
  struct Key {
    std::string purpose;
    std::vector<int> members;
    auto operator<=>(const Key&) const = default;
  };

  explicit Rendezvous(int size) : places_(size, nullptr) {}

  /// Adds a rank's value. The last member to come gets them all, in the order of the members.
  std::optional<std::vector<std::string>> join(int rank, const Key& key, std::string value);

  /// The gather that a rank waits in, or null.
  const Key* place_of(int rank) const { return places_[rank]; }
  /// The members that a rank waits for.
  std::vector<int> awaited_by(int rank) const;
  /// A rank that waits for this one in another gather, while this one waits for it.
  std::optional<int> deadlocked_with(int rank) const;

 private:
  std::map<Key, std::map<int, std::string>> values_;  // by rank
  std::vector<const Key*> places_;                    // by rank, into values_
};

}  // namespace braid
