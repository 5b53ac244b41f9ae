#pragma once

#include <cstdint>

namespace braid {

// Signs that this process is getting on with its work: an operator or a transfer has ended, or a piece of a checkpoint
// was read or written. Heartbeats carry them, and no wait for a peer times out while any rank of the job gives them.
// So only work that comes to an end may give one, and never a thread that polls. Any thread may use these.

void note_progress();

/// While it lives, the process counts as making progress. For a computation that is certain to end, however late.
class SteadyProgress {
 public:
  SteadyProgress();
  SteadyProgress(const SteadyProgress&) = delete;
  SteadyProgress& operator=(const SteadyProgress&) = delete;
  ~SteadyProgress();
};

/// Differs from the last call's result if there has been progress since.
int64_t progress_count();

}  // namespace braid
