#pragma once

#include <span>

#include <braid/core/tensor.h>

namespace braid::ucx {

/// Assigns ((terms[0] + terms[1]) + terms[2]) + ... to `result`. There are at least two terms, each of its size and
/// type, and it may be one of them. bf16 accumulates in fp32 and rounds once. Integers wrap.
void sum(Tensor result, std::span<const void* const> terms);

}  // namespace braid::ucx
