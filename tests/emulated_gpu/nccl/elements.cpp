#include "tests/emulated_gpu/nccl/elements.h"

#include <type_traits>

#include "tests/emulated_gpu/runtime/refusal.h"

namespace braid::emulated {
namespace {

/// Calls `body` with a value of the type, and its name.
template <class Body>
auto with_type(ncclDataType_t type, const Body& body) {
  if (type == ncclInt8) return body(int8_t{}, "int8");
  if (type == ncclUint8) return body(uint8_t{}, "uint8");
  if (type == ncclInt32) return body(int32_t{}, "int32");
  if (type == ncclUint32) return body(uint32_t{}, "uint32");
  if (type == ncclInt64) return body(int64_t{}, "int64");
  if (type == ncclUint64) return body(uint64_t{}, "uint64");
  if (type == ncclBfloat16) return body(__nv_bfloat16{}, "bf16");
  if (type == ncclFloat32) return body(float{}, "fp32");
  if (type == ncclFloat64) return body(double{}, "fp64");
  refuse(ncclInvalidArgument, "type {} is not emulated", static_cast<int>(type));
}

template <class T>
T add(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

}  // namespace

uint64_t element_bytes(ncclDataType_t type) {
  return with_type(type, [](auto value, const char*) { return sizeof value; });
}

const char* element_name(ncclDataType_t type) {
  return with_type(type, [](auto, const char* name) { return name; });
}

void reduce(std::byte* totals, const std::byte* terms, uint64_t count, ncclDataType_t type, ncclRedOp_t reduction) {
  with_type(type, [&]<class T>(T, const char*) {
    for (uint64_t index = 0; index < count; ++index) {
      T& total = reinterpret_cast<T*>(totals)[index];
      const T term = reinterpret_cast<const T*>(terms)[index];
      if (reduction == ncclSum) total = add(total, term);
      if ((reduction == ncclMax && term > total) || (reduction == ncclMin && term < total)) total = term;
    }
  });
}

}  // namespace braid::emulated
