#pragma once

#include <filesystem>
#include <optional>

#include "braid/comm/gpu/module.h"

namespace braid::gpu {

/// The file that BRAID_CUDA_MODULE names, if it is set.
std::optional<std::filesystem::path> chosen_module();

/// That file, or else the module in ../lib beside `program`, or else the one that was built with this library.
std::filesystem::path find_module(const std::filesystem::path& program);

/// Loads the CUDA module unless it is loaded, for good: the driver's threads and the module's objects run its code.
/// Throws a DeviceError if there is no GPU to load it for, or it cannot be loaded.
const Module& load_module();

}  // namespace braid::gpu
