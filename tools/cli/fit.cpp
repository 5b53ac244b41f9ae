#include <charconv>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <braid/braid.h>
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace braid::cli {
namespace {

using FitJson = nlohmann::ordered_json;

/// Reads what format_count() writes, and any plain number.
std::optional<double> parse_count(std::string_view flag, std::string_view text) {
  if (text.empty()) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view unit = text.substr(end - text.data());
  const size_t power =
      unit.size() == 1 ? std::string_view("kmbt").find(static_cast<char>(std::tolower(unit[0]))) + 1 : 0;
  if (error != std::errc() || (!unit.empty() && power == 0)) {
    throw ConfigError(fmt::format("{}: \"{}\" is not a number such as 2.5, 3e9, 500k, 124M, 7B or 2T", flag, text));
  }
  return value * std::pow(1000, power);
}

FitJson estimate_json(const Estimate& estimate) {
  return {{"value", estimate.value}, {"low", estimate.low}, {"high", estimate.high}};
}

std::string fit_json(const ScalingFit& fit, const std::optional<Forecast>& answer) {
  FitJson json{{"loss", fit.runs.validation ? "validation" : "training"}, {"floor", estimate_json(fit.floor)}};
  for (size_t i = 0; i < 2; ++i) {
    if (!fit.varies[i]) continue;
    json[scaling_variables[i]] = {{"coefficient", fit.law.coefficients[i]},
                                  {"exponent", estimate_json(fit.exponents[i])}};
  }
  json["scatter"] = fit.scatter;
  for (const ScalingPoint& point : fit.runs.points) {
    json["runs"].push_back({{"name", point.name},
                            {"parameters", std::llround(point.size[0])},
                            {"tokens", std::llround(point.size[1])},
                            {"loss", point.loss},
                            {"fitted", fit.law.loss(point.size)}});
  }
  if (answer) {
    json["forecast"] = {{"parameters", estimate_json(answer->size[0])},
                        {"tokens", estimate_json(answer->size[1])},
                        {"loss", estimate_json(answer->loss)},
                        {"flops", estimate_json(answer->flops)}};
  }
  json["notes"] = fit.runs.notes;
  return json.dump(2, ' ', false, FitJson::error_handler_t::replace) + "\n";
}

std::string four_digits(double value) { return fmt::format("{:.4g}", value); }
std::string any_count(double count) { return count < 1e15 ? format_count(count) : fmt::format("{:.2e}", count); }

std::string estimate_line(std::string_view name, const Estimate& estimate, std::string (*format)(double)) {
  const std::string line = fmt::format("  {:<24}{}", name, format(estimate.value));
  if (estimate.low == estimate.high) return line + "\n";
  if (std::isinf(estimate.high))
    return fmt::format("{:<36}{} or more, and perhaps none will do\n", line, format(estimate.low));
  return fmt::format("{:<36}{} to {}\n", line, format(estimate.low), format(estimate.high));
}

std::string fit_text(const ScalingFit& fit, const std::optional<Forecast>& answer) {
  std::string text = fmt::format("{:>12}{:>9}{:>9}{:>9}  run\n", "parameters", "tokens", "loss", "fitted");
  for (const ScalingPoint& point : fit.runs.points) {
    text += fmt::format("{:>12}{:>9}{:>9.4f}{:>9.4f}  {}\n", format_count(point.size[0]), format_count(point.size[1]),
                        point.loss, fit.law.loss(point.size), point.name);
  }
  text += fmt::format("\n{} loss = {:.4g}", fit.runs.validation ? "validation" : "training", fit.law.floor);
  std::string intervals = estimate_line("floor", fit.floor, four_digits);
  for (size_t i = 0; i < 2; ++i) {
    if (!fit.varies[i]) continue;
    text += fmt::format(" + {:.5g} / {}^{:.4g}", fit.law.coefficients[i], scaling_variables[i], fit.law.exponents[i]);
    intervals += estimate_line(fmt::format("exponent of {}", scaling_variables[i]), fit.exponents[i], four_digits);
  }
  text +=
      fmt::format("\n{:<36}90% interval\n{}  {:<24}{:.2f}%\n", "", intervals, "scatter of a run", 100 * fit.scatter);
  if (answer) {
    text += "\nforecast\n" + estimate_line("parameters", answer->size[0], any_count) +
            estimate_line("tokens", answer->size[1], any_count) + estimate_line("loss", answer->loss, four_digits) +
            estimate_line("FLOP", answer->flops, [](double flops) { return fmt::format("{:.2e}", flops); });
  }
  if (!fit.runs.notes.empty()) text += "\n";
  for (const std::string& note : fit.runs.notes) text += fmt::format("note: {}\n", note);
  return text;
}

}  // namespace

int fit(const FitFlags& flags) {
  const ScalingQuestion question{{parse_count("--parameters", flags.parameters), parse_count("--tokens", flags.tokens)},
                                 parse_count("--loss", flags.loss)};
  ScalingFit fit = fit_scaling_law(read_scaling_runs({flags.runs.begin(), flags.runs.end()}));
  std::optional<Forecast> answer;
  if (question.size[0] || question.size[1] || question.loss) answer = forecast(fit, question);
  if (answer && answer->reach > 10) {
    fit.runs.notes.push_back(
        fmt::format("the forecast lies a factor of {:.3g} outside the runs, and its interval trusts the law that far",
                    answer->reach));
  }
  print(flags.json ? fit_json(fit, answer) : fit_text(fit, answer));
  return 0;
}

}  // namespace braid::cli
