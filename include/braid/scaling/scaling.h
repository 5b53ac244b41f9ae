#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace braid {

/// What a law depends on. Arrays of two have them in this order.
inline constexpr std::array<const char*, 2> scaling_variables{"parameters", "tokens"};

/// Where one run ended.
struct ScalingPoint {
  std::string name;
  std::array<double, 2> size{};  ///< Parameters and tokens.
  double loss = 0;
  double flops_per_token = 0;
};

struct ScalingRuns {
  std::vector<ScalingPoint> points;
  bool validation = true;          ///< Else the losses are training losses.
  std::vector<std::string> notes;  ///< On runs that were left out, and on settings that differ.
};

/// Reads runs' folders, and leaves out those that are unfinished or diverged. Throws a DataError if their losses cannot
/// be compared.
ScalingRuns read_scaling_runs(const std::vector<std::filesystem::path>& folders);

/// loss = floor + A / parameters^a + B / tokens^b. A variable that the runs do not vary has a coefficient of 0.
struct PowerLaw {
  double floor = 0;
  std::array<double, 2> coefficients{};
  std::array<double, 2> exponents{};

  double term(size_t variable, double size) const;
  double loss(const std::array<double, 2>& size) const { return floor + term(0, size[0]) + term(1, size[1]); }
};

/// A value, and the bounds of its 90% interval. `high` may be infinite.
struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

struct ScalingFit {
  ScalingRuns runs;  ///< Without outliers, and with the fit's own notes.
  std::array<bool, 2> varies{};
  PowerLaw law;
  Estimate floor;
  std::array<Estimate, 2> exponents;
  double scatter = 0;           ///< The standard deviation of a run's loss about the law, as a share of it.
  std::vector<PowerLaw> draws;  ///< Fits to simulated repeats of the runs, from which all intervals come.
};

/// The same runs always give the same fit. Throws a DataError that says why, if they cannot support one.
ScalingFit fit_scaling_law(ScalingRuns runs);

/// Without `loss`, it asks for the loss at a size, which is the runs' largest where it is not given. With `loss`, it
/// asks for the size that is not given or, if neither is, for the pair that takes the least compute.
struct ScalingQuestion {
  std::array<std::optional<double>, 2> size;
  std::optional<double> loss;
};

struct Forecast {
  std::array<Estimate, 2> size;
  Estimate loss;
  Estimate flops;
  double reach = 0;  ///< By what factor the size lies outside the runs' range, or 1.
};

/// Throws a ConfigError for a malformed question, and a DataError for one that the runs cannot answer.
Forecast forecast(const ScalingFit& fit, const ScalingQuestion& question);

}  // namespace braid
