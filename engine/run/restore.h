#pragma once

#include <braid/comm/world.h>
#include <braid/core/log.h>
#include "engine/checkpoint/state_io.h"
#include "engine/job/job.h"

namespace braid {

// Both are collective.

/// Gives the trainer its starting state, and returns what goes with it.
///
/// That is the newest sound checkpoint in `output`, or else the one of checkpoint.from, or else step 0 of model.from or
/// of random weights. Damaged checkpoints in `output` are reported and passed over. Only rank 0 gets the `tokenizer`
/// and the `dtype`.
CheckpointInfo restore(const Job& job, const World& world, StateIo& io, const Log& log, const OnDataProgress& progress);

/// Replaces a rank's state with that of `run`, as checkpoint.from would. If that is refused, nothing has changed.
CheckpointInfo restore_from(const std::filesystem::path& run, const Job& job, const World& world, StateIo& io,
                            const Log& log, const OnDataProgress& progress);

}  // namespace braid
