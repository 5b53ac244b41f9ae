#pragma once

#include <functional>

#include <braid/comm/launch/options.h>
#include <braid/comm/world.h>

namespace braid {

/// The status of a program that was asked to stop, saved its work, and can be run again (EX_TEMPFAIL).
inline constexpr int stopped_status = 75;
/// What a rank returns after such a stop: `stopped_status`, but 0 under torchrun, which restarts a job on any other.
int status_after_stop();

/// Runs this machine's part of a job and supervises it. None of its processes outlives the call, or the caller.
///
/// Returns 0 if every rank does, and `stopped_status` if some return that instead. Otherwise the first failure ends the
/// job and gives its status: the one that a rank reported or exited with, 1 if a rank was killed or froze, 2 if the
/// program cannot be started, and 128 plus the signal if the ranks die of one that was passed on, or outstay it.
int launch(const LaunchOptions& options);

/// The same with forked ranks, each of which exits with what `body` returns. An exception that escapes becomes the
/// job's failure, and its message goes to `log`, in the calling process.
///
/// A fork copies no threads, so call this before any device or OpenMP team has started some.
int run_local_ranks(int ranks, const std::function<int(World&)>& body, const Log& log = {});

/// For main(): runs `body` as one rank of the launcher's job, or alone without a launcher, and returns its status. An
/// exception that escapes becomes the job's failure, and the rank that met it first passes its message to `log`.
int run_as_rank(const std::function<int(World&)>& body, const Log& log = {});

}  // namespace braid
