#pragma once

#include <braid/config/choices.h>
#include <braid/parallel/pipeline/action.h>

namespace braid {

/// The order of each pipeline stage's passes, and nothing else: lowering adds the rest.
using Schedule = std::vector<Program>;

/// A pipeline's shape, and the generator of its schedules for any number of micro-batches.
struct Pipeline {
  ScheduleKind kind = ScheduleKind::one_f_one_b;
  int stages = 1;
  int chunks_per_stage = 1;  ///< Any number for `interleaved`, 2 for `zbv`, and otherwise 1.

  int chunks() const { return stages * chunks_per_stage; }
  /// Chunks go round the stages, except that those of `zbv` go out and come back.
  int stage_of(int chunk) const {
    return kind == ScheduleKind::zbv && chunk >= stages ? chunks() - 1 - chunk : chunk % stages;
  }

  /// Unless it `may_defer`, each weight gradient is computed with its input gradient.
  Schedule training(int micro_batches, bool may_defer = true) const;
  /// Forward passes only.
  Schedule evaluation(int micro_batches) const;
};

}  // namespace braid
