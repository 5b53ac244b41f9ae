#pragma once

#include <cstring>
#include <type_traits>

#include <braid/comm/world.h>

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

}  // namespace braid::doctor
