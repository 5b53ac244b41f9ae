#include "tools/plan/tracing.h"

#include <utility>

#include "engine/step/rehearsal.h"

namespace braid {
namespace {

meta::Trace trace_rank(const Job& job, int rank, DeviceTraits traits) {
  meta::Trace trace;
  Rehearsal rehearsal(job, rank, traits, &trace);
  trace.records.clear();
  rehearsal.step();
  return std::exchange(trace, {});  // before the trainer's destructor adds to it
}

}  // namespace

std::vector<meta::Trace> trace_step(const Job& job, DeviceTraits traits) {
  std::vector<meta::Trace> traces(job.ranks());
  for (int rank = 0; rank < job.ranks(); ++rank) traces[rank] = trace_rank(job, rank, traits);
  return traces;
}

}  // namespace braid
