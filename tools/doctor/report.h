#pragma once

#include <functional>
#include <string>
#include <vector>

#include <braid/comm/world.h>
#include <braid/core/dtype.h>
#include <braid/core/log.h>
#include "kernels/check/measure.h"

namespace braid::doctor {

/// Tables of the worst figures among all ranks. Every rank keeps one, and rank 0's is logged.
class Report {
 public:
  Report(const World& world, Log log) : world_(world), log_(world.rank() == 0 ? std::move(log) : nullptr) {}

  void print(std::string_view line) const;
  void start_table(std::string_view title, bool speeds);
  /// Collective. Calls `time` only if the table has speeds, and once all ranks have finished `check`.
  void add_row(std::string_view name, DType dtype, const std::function<Deviation()>& check,
               const std::function<Speed()>& time);
  /// Collective. For a call that has no result to compare.
  void add_row(std::string_view name, const Speed& speed) const;

  const std::vector<std::string>& failures() const { return failures_; }

 private:
  const World& world_;
  Log log_;
  bool speeds_ = false;
  std::vector<std::string> failures_;
};

}  // namespace braid::doctor
