#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "braid/comm/communicator.h"
#include "braid/comm/world.h"
#include "braid/config/config.h"
#include "braid/core/device.h"
#include "braid/core/log.h"
#include "braid/core/placement.h"
#include "braid/data/progress.h"
#include "braid/engine/batch.h"
#include "braid/telemetry/metrics.h"

namespace braid {

struct EngineOptions {
  Log log;                                          ///< Called on rank 0 only.
  std::function<void(const StepMetrics&)> on_step;  ///< Called on every rank.
  /// Called on every rank while text is tokenized or packed, by that rank or by another process.
  OnDataProgress on_data_progress;
  /// Asked on every rank near the end of each step. Once any says yes, all save that step, and train() returns.
  std::function<bool()> should_stop;
  /// Overrides train.device, for example with the CPU device's test mode.
  std::function<std::unique_ptr<Device>()> make_device;
  /// Overrides the choice of transport for that device. Collective.
  std::function<std::unique_ptr<Transport>(Device&, const World&)> make_transport;
};

/// Some of the fp32 weights that a rank updates.
struct WeightShard {
  std::string tensor;
  Box box;
  std::vector<float> values;
};

/// Trains one model on all ranks of a World. Every rank makes one from the same configuration, and calls the methods
/// that are marked collective in the same order. After a CommError or DeviceError it can only be destroyed.
class Engine {
 public:
  /// Checks a configuration and its files as the constructor would, and writes only the data's cache. Returns the
  /// number of ranks to start for it.
  static int check(const Config& config, const OnDataProgress& progress = {});

  /// Collective. Resumes from the newest checkpoint in `output`, or else loads or initialises the weights.
  explicit Engine(Config config, World world = {}, EngineOptions options = {});
  Engine(Engine&&) noexcept;
  Engine& operator=(Engine&&) noexcept;
  ~Engine();

  /// Collective. Takes the steps that are left of train.steps. With an `output`, it then writes the summary.
  RunStatus train();
  /// Collective. One step on the next samples of data.train, and a checkpoint or an evaluation if one is due. A
  /// periodic checkpoint is committed during a later step, or by save().
  StepMetrics step();
  /// Collective. The same on a batch that all ranks pass alike.
  StepMetrics step(const Batch& batch);
  /// Collective. The mean loss on data.validation.
  double evaluate();
  /// Collective. Writes a checkpoint under `output`, unless this step has one, and returns its folder.
  std::filesystem::path save();

  /// With its defaults filled in.
  const Config& config() const;
  int64_t steps_done() const;
  RankUsage usage() const;
  /// A copy of this rank's weights. Other ranks may hold the same boxes.
  std::vector<WeightShard> local_weights() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace braid
