#pragma once

#include <memory>

#include "comm/nccl/session.h"

namespace braid::nccl {

/// `zero` is an int32 on the GPU, for barriers to sum. NCCL does not tell what it sends, so the communicator adds what
/// a ring would to `bytes_sent`.
std::unique_ptr<Communicator> make_communicator(Session& session, Connection& connection, Tensor zero,
                                                int64_t& bytes_sent);

}  // namespace braid::nccl
