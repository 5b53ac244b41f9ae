#pragma once

#include <braid/comm/communicator.h>

namespace braid {

// What every Communicator demands of its arguments. Each throws a Bug.

void require_contiguous(std::string_view call, Tensor tensor);
void require_member(const Group& group, int member);
/// For reduce_scatter.
void require_equal_parts(Tensor data, int members);
/// For all_gather.
void require_parts_of(Tensor whole, Tensor part, int members);
void require_transfers(const Group& group, std::span<const Transfer> transfers);

inline std::string_view name_of(Transfer::Kind kind) { return kind == Transfer::Kind::send ? "send" : "receive"; }

/// Such as "all_reduce of 1024 fp32 in group 'data' for reduce[3]". The purpose may be empty.
std::string describe_call(std::string_view call, const Group& group, std::string_view purpose);

}  // namespace braid
