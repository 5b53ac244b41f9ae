#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "braid/core/range.h"

namespace braid::meta {

/// One thing that a real device would have done.
struct Record {
  enum class Kind : std::uint8_t { allocate, free, compute, copy, transfer, event, wait, synchronize };

  Kind kind;
  size_t stream = 0;      ///< An index into Trace::streams.
  std::string_view name;  ///< The operator or collective; a literal.
  int64_t flops = 0;      ///< Of matrix products and attention.
  int64_t bytes = 0;      ///< Allocated, read and written, or transferred.
  size_t event = 0;       ///< For a wait: the index of the event's record.
};

struct Trace {
  std::vector<std::string> streams;  ///< The compute stream is the first.
  std::vector<Record> records;       ///< In the order that the host issued them.
};

}  // namespace braid::meta
