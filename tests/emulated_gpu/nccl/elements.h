#pragma once

#include <cstddef>
#include <cstdint>

#include <nccl.h>

namespace braid::emulated {

// Each refuses a type that is not emulated.

uint64_t element_bytes(ncclDataType_t type);
const char* element_name(ncclDataType_t type);
/// totals = totals `reduction` terms, rounded to the type. Integers wrap.
void reduce(std::byte* totals, const std::byte* terms, uint64_t count, ncclDataType_t type, ncclRedOp_t reduction);

}  // namespace braid::emulated
