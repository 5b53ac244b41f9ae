#pragma once

#include <array>
#include <cstring>
#include <set>
#include <string_view>
#include <type_traits>

#include <braid/comm/communicator.h>
#include <braid/comm/world.h>
#include "kernels/check/measure.h"
#include "kernels/check/workbench.h"

namespace braid::doctor {

template <class Figure>
struct OfRank {
  Figure figure;
  int rank = 0;
};

/// Collective. The worst of all ranks' figures, and the first rank that has it. It goes through the store, not through
/// the transport, which is under test.
template <class Figure>
OfRank<Figure> worst_of_ranks(const World& world, const Figure& own) {
  static_assert(std::is_trivially_copyable_v<Figure>);
  const auto all = world.all_gather("a check's result", {reinterpret_cast<const char*>(&own), sizeof own});
  OfRank<Figure> worst;
  for (int rank = 0; rank < world.size(); ++rank) {
    Figure figure;
    std::memcpy(&figure, all[rank].data(), sizeof figure);
    if (rank == 0 || figure.worse_than(worst.figure)) worst = {figure, rank};
  }
  return worst;
}

/// The calls that move data.
enum class Collective : std::uint8_t { all_reduce, reduce_scatter, all_gather, broadcast, exchange };

inline constexpr std::array all_collectives{Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather,
                                            Collective::broadcast, Collective::exchange};

std::string_view name_of(Collective collective);

/// A group of all ranks.
Group everybody(const World& world, std::string name);

/// Tries a communicator, on the device's compute stream. Every method is collective over its group.
///
/// The values are whole numbers whose sums the type holds, so a deviation's limit is zero. It is this rank's own.
class Collectives {
 public:
  /// Both must outlive it.
  Collectives(Device& device, Communicator& communicator) : device_(device), communicator_(communicator) {}

  /// On a small tensor of an odd size.
  Deviation check(Collective collective, DType dtype);
  /// The same, and on larger ones up to the size that is timed, since libraries choose their protocols by size.
  Deviation check_all_sizes(Collective collective, DType dtype);
  /// Sends to each of these members and receives from it. Each of them must name this one in turn.
  Deviation check_peers(const std::set<int>& peers);

  /// The bytes of the whole tensor, over the time of a call.
  Speed time(Collective collective, DType dtype);
  Speed time_barrier();

 private:
  /// One call, on tensors of size() parts.
  struct Trial {
    std::function<void()> call;
    Tensor result;
    Values expected;
  };

  int64_t timed_bytes() const;
  int64_t aligned_part(int64_t bytes, DType dtype) const;
  Trial prepare(Workbench& bench, Collective collective, DType dtype, int64_t part);
  Deviation check_part(Collective collective, DType dtype, int64_t part);
  Speed rate(int64_t count, double amount, Speed::Unit unit, const std::function<void()>& call);

  Device& device_;
  Communicator& communicator_;
};

}  // namespace braid::doctor
