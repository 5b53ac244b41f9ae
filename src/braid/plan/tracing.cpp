#include "braid/plan/tracing.h"

#include <utility>

#include "braid/comm/local/transport.h"
#include "braid/engine/trainer.h"
#include "braid/kernels/meta/device.h"

namespace braid {
namespace {

meta::Trace trace_rank(const Job& job, int rank, DeviceTraits traits) {
  meta::Trace trace;
  const auto device = meta::make_device(traits, &trace);
  Arena arena(*device, meta::unlimited_bytes);
  const auto transport = make_meta_transport(rank);
  Trainer trainer(job, rank, *device, arena, *transport);
  trace.records.clear();
  trainer.step(*job.data.train, {0, job.config.train.global_batch}, 0, 1);
  return std::exchange(trace, {});  // before the trainer's destructor adds to it
}

}  // namespace

std::vector<meta::Trace> trace_step(const Job& job, DeviceTraits traits) {
  std::vector<meta::Trace> traces(job.ranks());
  for (int rank = 0; rank < job.ranks(); ++rank) traces[rank] = trace_rank(job, rank, traits);
  return traces;
}

}  // namespace braid
