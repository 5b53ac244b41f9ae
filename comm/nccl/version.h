#pragma once

#include <string>

#include "core/check.h"

namespace braid::nccl {

/// Such as "2.28.9" for 22809, the form in which NCCL reports its version.
inline std::string version_text(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

struct Platform {
  bool aarch64 = false;
  bool several_machines = false;
};

/// Throws a DeviceError if a job could hang on this version. cmake/cuda.cmake has the same floors.
inline void require_version(int version, Platform platform) {
  constexpr std::string_view remedy = "Install a later one, or put its folder first in LD_LIBRARY_PATH";
  require<DeviceError>(version >= 22600,
                       "NCCL {} was loaded, but Braid needs 2.26 or later, which keeps the kernels of several "
                       "communicators in order. {}",
                       version_text(version), remedy);
  require<DeviceError>(version >= 22903 || !platform.aarch64 || !platform.several_machines,
                       "NCCL {} was loaded, but before 2.29.3 it hangs between aarch64 machines. {}",
                       version_text(version), remedy);
}

}  // namespace braid::nccl
