#include "comm/store/rank_status.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include <fmt/core.h>

namespace braid {
namespace {

using State = RankStatus::State;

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

std::string describe(const RankStatus& status) {
  const auto& [waiting, finished] = status.activity;
  if (status.state == State::absent) return ": never joined the job";
  if (status.waits()) return ": waiting in " + waiting;
  constexpr std::array states{"ended", "silent", "", "waiting for nobody"};
  return fmt::format(" on {}: {}{}{}{}{}", status.host, states.at(static_cast<size_t>(status.state)),
                     waiting.empty() ? "" : ", last seen in ", waiting, finished.empty() ? "" : ", after ", finished);
}

// Ranks of which the same is said share a line.
std::string list(const std::vector<const RankStatus*>& statuses) {
  std::vector<std::string> order;
  std::map<std::string, std::vector<int>> ranks;
  for (const RankStatus* status : statuses) {
    const auto [entry, first] = ranks.try_emplace(describe(*status));
    if (first) order.push_back(entry->first);
    entry->second.push_back(status->rank);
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

std::string describe_ranks(std::span<const RankStatus> statuses) {
  std::vector<const RankStatus*> suspects;
  std::vector<const RankStatus*> waiting;
  for (const RankStatus& status : statuses) (status.waits() ? waiting : suspects).push_back(&status);
  std::ranges::stable_sort(suspects, {}, &RankStatus::state);
  return list(suspects) + list(waiting);
}

}  // namespace braid
