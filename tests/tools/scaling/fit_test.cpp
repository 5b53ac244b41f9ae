#include <algorithm>
#include <cmath>

#include <braid/core/random.h>
#include <braid/scaling/scaling.h>
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using Sizes = std::vector<double>;

const Sizes five_models{1e7, 3e7, 1e8, 3e8, 1e9};
const Sizes five_lengths{1e8, 4e8, 16e8, 64e8, 256e8};

/// Hoffmann et al.'s law.
double known_loss(double parameters, double tokens) {
  return 1.69 + 406.4 / std::pow(parameters, 0.34) + 410.7 / std::pow(tokens, 0.28);
}

ScalingRuns grid_of_runs(const Sizes& models, const Sizes& lengths, double scatter = 0, uint64_t seed = 0) {
  std::vector<float> noise(models.size() * lengths.size());
  RandomSequence(seed, "runs").normal(0, noise);
  ScalingRuns runs;
  for (const double parameters : models) {
    for (const double tokens : lengths) {
      const size_t i = runs.points.size();
      const double loss = known_loss(parameters, tokens) * (1 + scatter * noise[i]);
      runs.points.push_back({"run" + std::to_string(i), {parameters, tokens}, loss, 6 * parameters});
    }
  }
  return runs;
}

bool covers(const Estimate& estimate, double value) { return estimate.low <= value && value <= estimate.high; }

testing::AssertionResult unfit(const ScalingRuns& runs, std::string_view reason) {
  return throws<DataError>([&] { fit_scaling_law(runs); }, {"cannot support a fit", reason});
}

TEST(ScalingLaw, RecoversAKnownLawAndItsInverses) {
  const ScalingFit fit = fit_scaling_law(grid_of_runs(five_models, five_lengths));
  EXPECT_NEAR(fit.law.floor, 1.69, 1e-3);
  EXPECT_NEAR(fit.law.exponents[0], 0.34, 1e-4);
  EXPECT_NEAR(fit.law.exponents[1], 0.28, 1e-4);
  EXPECT_NEAR(fit.law.coefficients[0], 406.4, 0.5);
  EXPECT_NEAR(fit.law.coefficients[1], 410.7, 0.5);
  EXPECT_TRUE(fit.runs.notes.empty());

  const double loss = known_loss(7e9, 1e11);
  const Forecast ahead = forecast(fit, {.size = {7e9, 1e11}});
  EXPECT_NEAR(ahead.loss.value, loss, 1e-3);
  EXPECT_DOUBLE_EQ(ahead.flops.value, 6 * 7e9 * 1e11);
  EXPECT_DOUBLE_EQ(ahead.reach, 7);
  EXPECT_NEAR(forecast(fit, {{7e9, std::nullopt}, loss}).size[1].value / 1e11, 1, 0.01);
  EXPECT_NEAR(forecast(fit, {{std::nullopt, 1e11}, loss}).size[0].value / 7e9, 1, 0.01);

  const Forecast cheapest = forecast(fit, {.loss = loss});
  EXPECT_NEAR(known_loss(cheapest.size[0].value, cheapest.size[1].value), loss, 1e-3);
  for (const double factor : {0.95, 1.05}) {
    EXPECT_GT(forecast(fit, {{factor * cheapest.size[0].value, std::nullopt}, loss}).flops.value, cheapest.flops.value);
  }
}

TEST(ScalingLaw, HasOnlyTheTermsThatTheRunsVary) {
  const ScalingFit by_tokens = fit_scaling_law(grid_of_runs({1e8}, five_lengths));
  EXPECT_EQ(by_tokens.law.coefficients[0], 0);
  EXPECT_NEAR(by_tokens.law.exponents[1], 0.28, 1e-4);
  EXPECT_NEAR(by_tokens.law.floor, known_loss(1e8, INFINITY), 1e-3);
  EXPECT_NEAR(forecast(by_tokens, {.loss = known_loss(1e8, 1e11)}).size[1].value / 1e11, 1, 0.01);
  EXPECT_TRUE(throws<DataError>([&] { forecast(by_tokens, {.size = {1e9, 1e9}}); }, {"all runs have 100M parameters"}));
  EXPECT_TRUE(throws<DataError>([&] { forecast(by_tokens, {.loss = 2}); }, {"floor at 100M parameters is 2.46"}));
  EXPECT_TRUE(throws<ConfigError>([&] { forecast(by_tokens, {{std::nullopt, 1e9}, 3}); }, {"a size to solve for"}));
  EXPECT_TRUE(throws<ConfigError>([&] { forecast(by_tokens, {.size = {1e8, NAN}}); }, {"tokens must be"}));

  const ScalingFit by_parameters = fit_scaling_law(grid_of_runs(five_models, {1e9}));
  EXPECT_EQ(by_parameters.law.coefficients[1], 0);
  EXPECT_NEAR(by_parameters.law.exponents[0], 0.34, 1e-4);
}

// 90 of 100 are expected, with a standard deviation of 3.
TEST(ScalingLaw, IntervalsHoldTheTruthNineTimesInTen) {
  int exponents = 0;
  int losses = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const ScalingFit fit = fit_scaling_law(grid_of_runs({1e8}, five_lengths, 0.002, seed));
    exponents += covers(fit.exponents[1], 0.28);
    losses += covers(forecast(fit, {.size = {1e8, 1e11}}).loss, known_loss(1e8, 1e11));
  }
  EXPECT_NEAR(exponents, 90, 8);
  EXPECT_NEAR(losses, 90, 8);
}

TEST(ScalingLaw, ATargetThatMayBeUnderTheFloorHasNoUpperBound) {
  const ScalingFit fit = fit_scaling_law(grid_of_runs({1e8}, five_lengths, 0.005));
  const Estimate tokens = forecast(fit, {.loss = (fit.floor.value + fit.floor.high) / 2}).size[1];
  EXPECT_TRUE(std::isfinite(tokens.value));
  EXPECT_TRUE(std::isinf(tokens.high));
}

TEST(ScalingLaw, LeavesOutOutliersInAnyOrder) {
  ScalingRuns runs = grid_of_runs(five_models, five_lengths, 0.002);
  for (const size_t i : {3, 12, 24}) runs.points[i].loss *= 1.15;
  const ScalingFit fit = fit_scaling_law(runs);
  EXPECT_EQ(fit.runs.points.size(), 22);
  std::string notes;
  for (const std::string& note : fit.runs.notes) notes += note;
  EXPECT_TRUE(contains(notes, {"left out run3:", "left out run12:", "left out run24:"}));
  EXPECT_NEAR(fit.law.exponents[0], 0.34, 0.02);
  EXPECT_NEAR(fit.law.exponents[1], 0.28, 0.02);

  std::ranges::reverse(runs.points);
  EXPECT_EQ(fit_scaling_law(runs).floor.low, fit.floor.low);
}

TEST(ScalingLaw, SaysWhyRunsCannotSupportAFit) {
  EXPECT_TRUE(unfit({}, "too few"));
  EXPECT_TRUE(unfit(grid_of_runs({1e8}, {1e8, 1e9, 1e10}), "need 4 finished runs, not 3"));
  EXPECT_TRUE(unfit(grid_of_runs({1e8, 1e8}, {1e9, 1e9}), "the same parameters and tokens"));
  EXPECT_TRUE(unfit(grid_of_runs({1e8, 1e9}, five_lengths), "parameters take only two values"));
  EXPECT_TRUE(unfit(grid_of_runs({1e8}, {1e9, 1.2e9, 1.5e9, 2e9}), "too narrow a range, 1B to 2B"));

  ScalingRuns ladder;
  for (const double n : {1e7, 2e7, 4e7, 8e7, 16e7, 32e7})
    ladder.points.push_back(grid_of_runs({n}, {20 * n}).points[0]);
  EXPECT_TRUE(unfit(ladder, "grow together"));

  const auto with_losses = [](const Sizes& losses) {
    ScalingRuns runs = grid_of_runs({1e8}, five_lengths);
    for (size_t i = 0; i < losses.size(); ++i) runs.points[i].loss = losses[i];
    return runs;
  };
  EXPECT_TRUE(unfit(with_losses({3, 3, 3, 3, 3}), "does not fall"));
  EXPECT_TRUE(unfit(with_losses({3, 3.1, 3.2, 3.3, 3.4}), "does not fall"));
  EXPECT_TRUE(unfit(with_losses({6, 5.9, 5.5, 3, 2.9}), "scatter by"));
  EXPECT_TRUE(unfit(with_losses({4, 3.01, 2.98, 3.02, 2.99}), "the exponent of tokens may be anything"));
}

}  // namespace
}  // namespace braid::test
