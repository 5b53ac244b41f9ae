#pragma once

#include <braid/core/device.h>

namespace braid {

// Each back end's traits, for the device itself and for plans that are made without it.

/// Each chunk of logits passes over the head's weights twice, and over its gradient.
inline constexpr DeviceTraits cpu_traits{.host_addressable = true, .logit_rows = 512, .is_cpu = true};

/// Each chunk of logits reads and writes the head's whole fp32 gradient. This many rows hide that behind the product.
inline constexpr DeviceTraits gpu_traits{.host_addressable = false, .logit_rows = 4096};

}  // namespace braid
