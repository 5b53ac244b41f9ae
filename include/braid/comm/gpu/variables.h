#pragma once

#include <map>
#include <string>
#include <string_view>

/// The settings that CUDA and NCCL take only from the environment. They read most of them once in a process, so a
/// program that starts either library before Braid does needs them from its launcher.
namespace braid::gpu {

using Variables = std::map<std::string, std::string>;

/// The variables that a rank needs, without those that are set already: in the environment, or for NCCL's own in one of
/// its configuration files, which a variable would overrule. `interface` is the network interface on which the job's
/// ranks talk, if that is known. Starts no driver.
Variables rank_variables(std::string_view interface = {});

/// The part of those that is CUDA's.
Variables cuda_variables();

/// The part that is NCCL's.
Variables nccl_variables(std::string_view interface);

/// What keeps NCCL's sums in a fixed order. One of these is meant to replace a value that is set.
Variables fixed_order_variables();

}  // namespace braid::gpu
