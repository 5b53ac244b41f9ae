#include "kernels/cuda/attention/fused_graph.h"

namespace braid::cuda {

std::unique_ptr<FusedLibrary> open_fused_library(cudaStream_t /*stream*/, int /*capability*/) { return nullptr; }

}  // namespace braid::cuda
