#include "braid/parallel/pipeline/schedule.h"

namespace braid {

Schedule one_f_one_b(int stages, int micro_batches) {
  Schedule schedule(stages);
  for (int stage = 0; stage < stages; ++stage) {
    const int lead = stages - 1 - stage;
    for (int next = 0; next < micro_batches + lead; ++next) {
      if (next < micro_batches) schedule[stage].push_back({Action::Kind::forward, stage, next});
      if (next >= lead) schedule[stage].push_back({Action::Kind::backward, stage, next - lead});
    }
  }
  return schedule;
}

Schedule forward_only(int stages, int micro_batches) {
  Schedule schedule(stages);
  for (int stage = 0; stage < stages; ++stage) {
    for (int next = 0; next < micro_batches; ++next) schedule[stage].push_back({Action::Kind::forward, stage, next});
  }
  return schedule;
}

}  // namespace braid
