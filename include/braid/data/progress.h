#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace braid {

/// How far the preparation of some data has come.
struct DataProgress {
  std::string_view task;  ///< Such as "tokenizing".
  std::int64_t done = 0;
  std::int64_t total = 0;
};

/// Called often, on the calling thread, also while another process does the work. What it throws ends the work.
using OnDataProgress = std::function<void(const DataProgress&)>;

}  // namespace braid
