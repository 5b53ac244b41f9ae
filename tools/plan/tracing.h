#pragma once

#include <vector>

#include <braid/core/device.h>
#include "kernels/meta/trace.h"

namespace braid {

struct Job;

/// What each rank does in one training step, on a device with these traits. Setting up is left out.
std::vector<meta::Trace> trace_step(const Job& job, DeviceTraits traits = {});

}  // namespace braid
