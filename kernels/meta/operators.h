#pragma once

#include <memory>

#include <braid/kernels/operators.h>
#include "kernels/meta/stream.h"

namespace braid::meta {

/// Operators that only check their arguments, and note their arithmetic and memory traffic on `stream`.
std::unique_ptr<Operators> make_operators(MetaStream& stream);

}  // namespace braid::meta
