#pragma once

// The transport for CPUs. A communicator puts its calls into a CallQueue, and one Progress thread runs all queues. A
// call is first matched with the other members' calls, and then runs as a coroutine of collectives.h, which sends
// tagged messages over a Link of the process's one UCX Worker.

#include <memory>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>

namespace braid::ucx {

/// A transport for tensors in host memory. It uses streams only through call_host().
///
/// Making it is collective, and so is destroying it, except after a fault or while an exception unwinds the stack.
/// Then it fails the unfinished calls and returns at once.
std::unique_ptr<Transport> make_transport(const World& world);

}  // namespace braid::ucx
