#include "engine/backend/self_check.h"

#include "core/check.h"
#include "engine/backend/collectives.h"
#include "kernels/check/measure.h"

namespace braid {

using namespace doctor;

constexpr std::string_view remedy = "Run `braid doctor` for a full report.";

void check_device(Device& device, DType dtype, const AttentionShape& attention, bool documents) {
  const Problem problem = short_problem(attention, documents);
  for (const OperatorCase& operation : operator_cases()) {
    const Deviation deviation = check_operator(device, dtype, operation, {&problem, 1});
    require<DeviceError>(deviation.acceptable(), "{} computes {} wrongly in {}: against the CPU, {}. {}",
                         device.description(), operation.name, name_of(dtype), describe(deviation), remedy);
  }
}

void check_transport(Device& device, const PreconnectedTransport& transport, const World& world) {
  using enum Collective;
  for (const Collective collective : {all_reduce, all_gather, reduce_scatter, exchange}) {
    Deviation own;
    for (const auto& [use, communicator] : transport.links()) {
      Collectives group(device, *communicator);
      const Deviation found =
          collective == exchange ? group.check_peers(use.peers) : group.check(collective, DType::f32);
      if (found.worse_than(own)) own = found;
    }
    const auto [deviation, rank] = worst_of_ranks(world, own);
    require<DeviceError>(deviation.acceptable(), "{} over {} gives rank {} a wrong result: {}. {}", name_of(collective),
                         transport.description(), rank, describe(deviation), remedy);
  }
}

}  // namespace braid
