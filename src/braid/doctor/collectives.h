#pragma once

#include <array>
#include <string_view>

#include "braid/comm/communicator.h"
#include "braid/comm/world.h"
#include "braid/doctor/figures.h"
#include "braid/doctor/workbench.h"

namespace braid::doctor {

/// The calls that move data.
enum class Collective : std::uint8_t { all_reduce, reduce_scatter, all_gather, broadcast, exchange };

inline constexpr std::array all_collectives{Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather,
                                            Collective::broadcast, Collective::exchange};

std::string_view name_of(Collective collective);

/// Tries a transport, in a group of all ranks that is named "check". Every method is collective.
class Collectives {
 public:
  Collectives(Device& device, Transport& transport, const World& world);
  /// In that group instead.
  Collectives(Device& device, Transport& transport, const Group& group);

  /// This rank's deviation. The values are whole numbers whose sums the type holds, so the limit is zero.
  Deviation check(Collective collective, DType dtype);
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

  Trial prepare(Workbench& bench, Collective collective, DType dtype, int64_t part);
  Speed rate(int64_t count, double amount, Speed::Unit unit, const std::function<void()>& call);

  Device& device_;
  std::unique_ptr<Communicator> communicator_;
};

}  // namespace braid::doctor
