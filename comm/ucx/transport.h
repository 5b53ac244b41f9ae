#pragma once

#include <memory>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include "comm/ucx/progress.h"

namespace braid::ucx {

/// A call in which all members of `link` have the same intent.
Call collective(const Link& link, Intent intent, std::function<Routine(Link&)> algorithm);

/// Checks its arguments, and hands its calls to the progress thread when their streams reach them.
std::unique_ptr<Communicator> make_communicator(std::shared_ptr<Progress> progress, CallQueue& queue);

/// A transport for tensors in host memory. It uses streams only through call_host().
///
/// Making it is collective, and so is destroying it, except after a fault or while an exception unwinds the stack.
/// Then it fails the unfinished calls and returns at once.
std::unique_ptr<Transport> make_transport(const World& world);

}  // namespace braid::ucx
