#include "kernels/cuda/attention/attention.h"

namespace braid::cuda {

std::unique_ptr<FusedAttention> make_fused_attention(const Queue& /*queue*/) { return nullptr; }

}  // namespace braid::cuda
