#pragma once

#include <braid/parallel/layer.h>
#include "parallel/pipeline/transfers.h"

namespace braid {

/// How a model is cut into pipeline chunks and into units, and which units one stage holds.
struct Partition {
  struct UnitPlan {
    std::vector<Parameter*> parameters;
    bool shared = false;  ///< Tied, and held by other stages too.
    bool copy = false;    ///< An earlier one of those owns it.
  };

  struct ModuleUse {
    std::vector<int> units;  ///< Indices into `units`. None for another stage's module.
    bool backward_reads_weights = true;
  };

  /// A module's parameters form one unit, except that a tied parameter is a unit of its own.
  /// Without `chunk_sizes`, which count modules, the chunks are balanced by cost.
  Partition(const Model& model, const Pipeline& pipeline, int stage, std::span<const int64_t> chunk_sizes = {});

  int head() const { return static_cast<int>(modules.size()) - 1; }

  int stage;
  std::vector<Range> chunks;  ///< Of modules.
  std::vector<ChunkCost> costs;
  std::vector<int> own_modules;  ///< The stage's, in order.
  std::vector<ModuleUse> modules;
  std::vector<UnitPlan> units;
  int most_uses = 1;             ///< Of any parameter of the model, by modules.
  std::vector<int> tied_stages;  ///< The holders of shared units.
};

}  // namespace braid
