#pragma once

#include <memory>

#include "comm/ucx/progress.h"

namespace braid::ucx {

/// A call in which all members of `link` have the same intent.
Call collective(const Link& link, Intent intent, std::function<Routine(Link&)> algorithm);

/// Checks its arguments, and hands its calls to the progress thread when their streams reach them.
std::unique_ptr<Communicator> make_communicator(std::shared_ptr<Progress> progress, CallQueue& queue);

}  // namespace braid::ucx
