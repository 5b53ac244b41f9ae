#include "braid/doctor/self_check.h"

#include "braid/core/check.h"
#include "braid/doctor/collectives.h"
#include "braid/doctor/gather.h"
#include "braid/doctor/measure.h"

namespace braid {

using namespace doctor;

constexpr std::string_view remedy = "Run `braid doctor` for a full report.";

void check_device(Device& device, DType dtype, const AttentionShape& attention) {
  const Problem problem = short_problem(attention);
  for (const OperatorCase& operation : operator_cases()) {
    const Deviation deviation = check_operator(device, dtype, operation, {&problem, 1});
    require<DeviceError>(deviation.acceptable(), "{} computes {} wrongly in {}: against the CPU, {}. {}",
                         device.description(), operation.name, name_of(dtype), describe(deviation), remedy);
  }
}

void check_transport(Device& device, Transport& transport, const World& world) {
  Collectives collectives(device, transport, world);
  for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
    const auto [deviation, rank] = worst_of_ranks(world, collectives.check(collective, DType::f32));
    require<DeviceError>(deviation.acceptable(), "{} over {} gives rank {} a wrong result: {}. {}", name_of(collective),
                         transport.description(), rank, describe(deviation), remedy);
  }
}

}  // namespace braid
