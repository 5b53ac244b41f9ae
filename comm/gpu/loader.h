#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "comm/gpu/module.h"

namespace braid::gpu {

/// Why this process is shown no NVIDIA GPU, or nothing if it is shown one. Reads only variables and files below `root`.
std::optional<std::string> why_absent(const std::filesystem::path& root = "/");

/// The chosen module, or else the one beside the library `binary`, or in the libraries' folder of that program.
std::filesystem::path find_module(const std::filesystem::path& binary);

/// Loads the CUDA module unless it is loaded, for good: the driver's threads and the module's objects run its code.
/// CUDA's variables are set first, and stay. Throws a DeviceError if there is no GPU to load it for, or it cannot be
/// loaded.
const Module& load_module();

}  // namespace braid::gpu
