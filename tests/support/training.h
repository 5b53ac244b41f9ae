#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include <braid/braid.h>
#include "tests/support/files.h"

namespace braid::test {

/// Whole tensors by name, in Braid's orientation.
using Weights = std::map<std::string, std::vector<float>>;

struct Outcome {
  std::vector<StepMetrics> steps;
  Weights start;
  Weights end;
  std::vector<RankUsage> ranks;
  std::string log;
};

using DeviceFactory = std::function<std::unique_ptr<Device>(int rank)>;

struct RunOptions {
  DeviceFactory make_device;                                                    ///< Empty for train.device.
  std::function<void(Engine&)> drive = [](Engine& engine) { engine.train(); };  ///< Runs on every rank.
  decltype(EngineOptions::make_transport) make_transport;
  bool must_agree = true;   ///< Fail unless all ranks have the same bits of all that they share.
  int64_t stop_after = -1;  ///< The step in which the last rank asks to stop.
  bool keeps_weights = true;
  Task task;
};

/// Overrides for 2 x 2 x 2 ranks.
inline const std::string cube = "parallel.data=2 parallel.tensor=2 parallel.pipeline=2 ";

/// A fixture's configuration, such as "llama/train.yaml", on one CPU thread a rank and with no output.
/// `overrides` are separated by spaces.
Config fixture(const std::string& file, std::string_view overrides = "");
/// The same for a tiny Llama with random weights, on synthetic data.
Config tiny(std::string_view overrides = "");

/// Trains on as many real processes as the layout needs, and puts their shards together.
Outcome run(const Config& config, const RunOptions& options = {});

/// Writes the fixture's Llama to `folder`, with the last value of a tensor replaced. Returns the override to load it.
std::string altered_llama(const TemporaryFolder& folder, const std::string& tensor, float value);
/// Checks that a step with an infinity on one rank changes nothing on any, under these overrides.
void expect_non_finite_step_is_skipped(const std::string& overrides);

/// The CPU device's test mode, with another order on each rank.
DeviceFactory late_devices(uint64_t seed);

Weights read_weights(const std::filesystem::path& model, const Config& config);

/// Relative errors. A tensor's is over its change since the start.
struct Tolerance {
  double loss = 1e-5;
  double grad_norm = 1e-4;
  double update = 1e-3;
};

inline constexpr Tolerance exactly{0, 0, 0};
inline constexpr Tolerance bf16_tolerance{3e-3, 3e-2, 0.15};

/// Compares every step's losses and norm, and the final weights if `expected` has any.
testing::AssertionResult matches(const Outcome& actual, const Outcome& expected, Tolerance tolerance = {});

/// What Transformers computed in float64 for a fixture's train.yaml.
Outcome reference(const std::string& name);
/// Only the metrics, from a file such as "llama/sgd-expected.json".
Outcome reference_metrics(const std::string& file);

}  // namespace braid::test
