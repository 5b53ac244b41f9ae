#pragma once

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
