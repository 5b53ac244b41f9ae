#include "tools/doctor/report.h"

#include <fmt/core.h>

#include "engine/backend/collectives.h"

namespace braid::doctor {
namespace {

std::string format_row(std::string_view name, std::string_view type, std::string_view error, std::string_view limit,
                       std::string_view outcome, std::string_view speed) {
  std::string row = fmt::format("{:<22}  {:<4}  {:>7}  {:>7}  {:<6} {}", name, type, error, limit, outcome, speed);
  return row.erase(row.find_last_not_of(' ') + 1);
}

std::string format_share(double share) { return share == 0 ? "0" : fmt::format("{:.1e}", share); }

}  // namespace

void Report::print(std::string_view line) const {
  if (log_) log_(line);
}

void Report::start_table(std::string_view title, bool speeds) {
  speeds_ = speeds;
  print("");
  print(title);
  print(format_row("name", "type", "error", "limit", "result", speeds ? "    speed" : ""));
}

void Report::add_row(std::string_view name, DType dtype, const std::function<Deviation()>& check,
                     const std::function<Speed()>& time) {
  const auto [deviation, rank] = worst_of_ranks(world_, check());
  if (!deviation.acceptable()) failures_.push_back(fmt::format("{} in {} on rank {}", name, name_of(dtype), rank));
  print(format_row(name, name_of(dtype), format_share(deviation.error), format_share(deviation.limit),
                   deviation.acceptable() ? "ok" : "WRONG",
                   speeds_ ? describe(worst_of_ranks(world_, time()).figure) : ""));
}

void Report::add_row(std::string_view name, const Speed& speed) const {
  print(format_row(name, "-", "-", "-", "ok", speeds_ ? describe(worst_of_ranks(world_, speed).figure) : ""));
}

}  // namespace braid::doctor
