#include "comm/gpu/module.h"

namespace braid::gpu {

const char* build_fingerprint() { return BRAID_FINGERPRINT; }

}  // namespace braid::gpu
