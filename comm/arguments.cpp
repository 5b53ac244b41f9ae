#include "comm/arguments.h"

#include "core/check.h"

namespace braid {

void require_contiguous(std::string_view call, Tensor tensor) {
  require(tensor.contiguous(), "{} of {} {}: the tensor is not contiguous", call, tensor.count(),
          name_of(tensor.dtype));
}

void require_member(const Group& group, int member) {
  require(0 <= member && member < std::ssize(group.members), "group '{}' has {} members, and none is number {}",
          group.name, group.members.size(), member);
}

void require_equal_parts(Tensor data, int members) {
  require_contiguous("reduce_scatter", data);
  require(data.count() % members == 0, "reduce_scatter: {} elements do not make {} equal parts", data.count(), members);
}

void require_parts_of(Tensor whole, Tensor part, int members) {
  require_contiguous("all_gather", whole);
  require(part.contiguous() && part.dtype == whole.dtype && part.count() * members == whole.count(),
          "all_gather: {} contiguous parts of {} {} are needed to make {} {}", members, part.count(),
          name_of(part.dtype), whole.count(), name_of(whole.dtype));
}

void require_transfers(const Group& group, std::span<const Transfer> transfers) {
  for (const auto& [kind, peer, tensor] : transfers) {
    require_member(group, peer);
    require_contiguous(name_of(kind), tensor);
  }
}

std::string describe_call(std::string_view call, const Group& group, std::string_view purpose) {
  return fmt::format("{} in group '{}'{}{}", call, group.name, purpose.empty() ? "" : " for ", purpose);
}

}  // namespace braid
