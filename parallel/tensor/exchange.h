#pragma once

#include <braid/parallel/pass.h>

namespace braid {

// The two ways between the activations that layers pass on and those inside a tensor-parallel pair, which have all
// tokens. Each is the other's backward pass.

/// An activation that the tensor group may still be working on.
class [[nodiscard]] Pending {
 public:
  Pending(Channel& group, Buffer result, Event done, Buffer source = {})
      : group_(group), result_(std::move(result)), source_(std::move(source)), done_(std::move(done)) {}

  /// Call this once, before the object goes.
  Buffer await() {
    group_.await(done_);
    return std::move(result_);
  }

 private:
  Channel& group_;
  Buffer result_;
  Buffer source_;
  Event done_;
};

/// All tokens, from each rank's own. Without sequence parallelism that is `own` itself.
Pending gather_tokens(const Pass& pass, const Buffer& own);
/// Hands in a weight gradient that reads all tokens. They are gathered when it runs, so that only `own` is stored while
/// it is deferred.
void weight_gradient_of_all_tokens(const Pass& pass, const Buffer& own,
                                   std::function<void(Operators&, Tensor all)> work);

/// Room for this rank's term of a sum over the group: [all tokens, width].
Buffer allocate_term(const Pass& pass, int64_t width);
/// This rank's tokens of that sum, in the term's memory.
Pending sum_terms(const Pass& pass, const Buffer& term);

}  // namespace braid
