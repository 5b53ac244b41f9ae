#include "comm/store/account.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <fmt/core.h>

namespace braid {
namespace {

using State = Sighting::State;

// Of each kind, so that a thousand ranks still give a message that can be read.
constexpr size_t most_lines = 6;

// Such as "ranks 0-3, 8".
std::string name_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

std::string describe(const Sighting& sighting) {
  const auto& [waiting, finished] = sighting.activity;
  if (sighting.state == State::absent) return ": never joined the job";
  if (sighting.waits()) return ": waiting in " + waiting;
  constexpr std::array states{"ended", "silent", "", "waiting for nobody"};
  return fmt::format(" on {}: {}{}{}{}{}", sighting.host, states.at(static_cast<size_t>(sighting.state)),
                     waiting.empty() ? "" : ", last seen in ", waiting, finished.empty() ? "" : ", after ", finished);
}

// Ranks of which the same is said share a line.
std::string list(const std::vector<const Sighting*>& sightings) {
  std::vector<std::string> order;
  std::map<std::string, std::vector<int>> ranks;
  for (const Sighting* sighting : sightings) {
    const auto [entry, first] = ranks.try_emplace(describe(*sighting));
    if (first) order.push_back(entry->first);
    entry->second.push_back(sighting->rank);
  }
  std::string text;
  size_t unlisted = 0;
  for (size_t line = 0; line < order.size(); ++line) {
    if (line < most_lines) {
      text += "\n  " + name_ranks(ranks[order[line]]) + order[line];
    } else {
      unlisted += ranks[order[line]].size();
    }
  }
  return unlisted == 0 ? text : fmt::format("{}\n  and {} more", text, unlisted);
}

}  // namespace

std::string give_account(std::span<const Sighting> sightings) {
  std::vector<const Sighting*> suspects;
  std::vector<const Sighting*> waiting;
  for (const Sighting& sighting : sightings) (sighting.waits() ? waiting : suspects).push_back(&sighting);
  std::ranges::stable_sort(suspects, {}, &Sighting::state);
  return list(suspects) + list(waiting);
}

}  // namespace braid
