#pragma once

#include <deque>
#include <span>

#include "memory/zero/flat_layout.h"
#include "memory/zero/unit_context.h"

namespace braid {

/// A unit's gradient on its way from the layers that write it to the shard that holds its sum, fp32 or fixed point.
///
/// Where the policy shards gradients, the whole exists only from lend() to collect(). The caller's schedule bounds how
/// many do at once.
class UnitGradient {
 public:
  /// All arguments must outlive it.
  UnitGradient(const UnitContext& context, std::span<Parameter* const> parameters, const FlatLayout& layout);

  /// Makes Parameter::gradient() valid for one module's pass over one micro-batch.
  void lend();
  /// Ends that. In fixed point, this is where a contribution is rounded.
  void take_back();

  /// Collective. Starts summing all contributions since the last call over the replicas.
  void reduce();
  /// Starts fetching the shard for the next collect(), if it is offloaded.
  void prefetch();
  /// Ends the oldest reduce(). Its sum is then part of shard().
  void collect();

  const Shard& shard() const { return shard_; }
  /// Makes the next collect() start a new sum.
  void forget() { next_collect_ = Write::assign; }

 private:
  struct Reduction {
    Buffer whole;
    Event done;
  };

  Buffer allocate(Category category, DType dtype) const;

  const UnitContext& context_;
  std::span<Parameter* const> parameters_;
  const FlatLayout& layout_;

  Buffer whole_;          // the sum of this rank's contributions
  Buffer contribution_;   // fp32, while lent in fixed point. Otherwise layers add straight to the whole.
  bool started_ = false;  // whether the whole has had a contribution since the last reduce()

  Shard shard_;  // a view into the whole where that is permanent
  Loan loan_;    // of the shard, from prefetch() to the last collect()
  std::deque<Reduction> reductions_;
  Write next_collect_ = Write::assign;
};

}  // namespace braid
