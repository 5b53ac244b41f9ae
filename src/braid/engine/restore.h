#pragma once

#include "braid/comm/world.h"
#include "braid/core/log.h"
#include "braid/engine/state_io.h"

namespace braid {

/// Collective. Gives the trainer its starting state, and returns what goes with it.
///
/// That is the newest sound checkpoint in `output`, or else the one of checkpoint.from, or else step 0 of model.from or
/// of random weights. Damaged checkpoints are reported and passed over. Only rank 0 gets the `tokenizer`.
CheckpointInfo restore(const Job& job, const World& world, StateIo& io, const Log& log);

}  // namespace braid
