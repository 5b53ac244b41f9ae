#include "engine/telemetry/profile.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "core/check.h"
#include "io/file.h"
#include "io/json.h"

namespace braid {
namespace {

constexpr int profile_version = 1;
constexpr double longest_seconds = 1e9;

double to_microsecond(double seconds) { return std::max(0.0, std::round(seconds * 1e6) / 1e6); }

nlohmann::ordered_json write_bars(const std::vector<TimelineBar>& bars) {
  auto list = nlohmann::ordered_json::array();
  for (const auto& [name, begin, end] : bars) list.push_back({name, to_microsecond(begin), to_microsecond(end)});
  return list;
}

double read_seconds(const JsonField& field) {
  if (field.number() > longest_seconds) field.refuse("must be a step's time in seconds");
  return field.number();
}

std::vector<TimelineBar> read_bars(const JsonField& list) {
  std::vector<TimelineBar> bars;
  for (const JsonField& bar : list.items()) {
    const std::vector<JsonField> parts = bar.items();
    if (parts.size() != 3) bar.refuse("must hold a name, a beginning and an end");
    bars.push_back({parts[0].text(), read_seconds(parts[1]), read_seconds(parts[2])});
  }
  return bars;
}

RankFacts read_facts(const JsonField& rank, int64_t ranks) {
  const auto index = [&](const char* axis) { return static_cast<int>(rank[axis].integer(0, ranks - 1)); };
  RankFacts facts{
      rank["host"].text(),    rank["device"].text(),       index("data"), index("tensor"), index("pipeline"),
      rank["cost"].integer(), rank["parameters"].integer()};
  for (size_t i = 0; i < category_names.size(); ++i) {
    facts.bytes[i] = rank["bytes"][std::string(category_names[i])].integer();
  }
  return facts;
}

}  // namespace

void Profile::save(const std::filesystem::path& file) const {
  nlohmann::ordered_json root{{"version", profile_version}};
  for (const RankFacts& rank : ranks) {
    auto& entry = root["ranks"].emplace_back();
    entry = {{"host", rank.host},
             {"device", rank.device},
             {"data", rank.data},
             {"tensor", rank.tensor},
             {"pipeline", rank.pipeline},
             {"cost", rank.cost},
             {"parameters", rank.parameters}};
    for (size_t i = 0; i < category_names.size(); ++i) entry["bytes"][std::string(category_names[i])] = rank.bytes[i];
  }
  for (const Step& step : steps) {
    auto& entry = root["steps"].emplace_back();
    entry["step"] = step.step;
    for (const TimeSplit& split : step.ranks) {
      auto& seconds = entry["ranks"].emplace_back();
      for (size_t i = 0; i < split.size(); ++i) seconds[std::string(time_use_names[i])] = to_microsecond(split[i]);
    }
  }
  root["timeline"] = nlohmann::ordered_json::array();
  for (const auto& [rank, passes, waits] : timeline) {
    root["timeline"].push_back({{"rank", rank}, {"passes", write_bars(passes)}, {"waits", write_bars(waits)}});
  }

  File draft = File::extend(file.parent_path() / fmt::format(".{}.partial", file.filename().string()));
  draft.truncate(0);
  draft.append(root.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  std::error_code error;
  std::filesystem::rename(draft.path(), file, error);
  require<Error>(!error, "{}: cannot write: {}", file.string(), error.message());
}

Profile Profile::load(const std::filesystem::path& file) {
  const JsonField root = JsonField::load(file);
  if (root["version"].integer() != profile_version) root["version"].refuse("this Braid reads only version 1");
  Profile profile;
  const std::vector<JsonField> ranks = root["ranks"].items();
  if (ranks.empty()) root["ranks"].refuse("must not be empty");
  for (const JsonField& rank : ranks) profile.ranks.push_back(read_facts(rank, std::ssize(ranks)));

  for (const JsonField& entry : root["steps"].items()) {
    Step& step = profile.steps.emplace_back(Step{entry["step"].integer(1)});
    for (const JsonField& seconds : entry["ranks"].items()) {
      TimeSplit& split = step.ranks.emplace_back();
      for (size_t i = 0; i < split.size(); ++i) split[i] = read_seconds(seconds[std::string(time_use_names[i])]);
    }
    if (step.ranks.size() != ranks.size()) entry["ranks"].refuse("must have an entry for each rank");
  }
  if (profile.steps.empty()) root["steps"].refuse("must not be empty");

  for (const JsonField& row : root["timeline"].items()) {
    profile.timeline.push_back({static_cast<int>(row["rank"].integer(0, std::ssize(ranks) - 1)),
                                read_bars(row["passes"]), read_bars(row["waits"])});
  }
  return profile;
}

std::vector<int> shown_ranks(int count) {
  constexpr int most = 32;
  std::vector<int> ranks(std::min(count, most));
  for (int i = 0; i < std::ssize(ranks); ++i) ranks[i] = static_cast<int>(split(count, std::ssize(ranks), i).begin);
  return ranks;
}

}  // namespace braid
