#pragma once

#include <braid/core/device.h>

namespace braid::cpu {

/// Fresh pages from the system, huge ones where it has them. A page becomes resident only once it is touched.
Memory map_memory(int64_t bytes);

/// Writes a pattern that is NaN in every floating-point type.
void poison(std::byte* data, int64_t bytes);

}  // namespace braid::cpu
