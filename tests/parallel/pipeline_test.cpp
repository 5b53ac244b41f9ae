#include <random>
#include <set>

#include "braid/models/models.h"
#include "braid/parallel/pipeline/balance.h"
#include "braid/parallel/pipeline/lowering.h"
#include "support/errors.h"

namespace braid::test {
namespace {

using Kind = Action::Kind;

TEST(Schedule, OneFOneBFillsThePipelineAndThenAlternates) {
  const Schedule schedule = one_f_one_b(3, 4);
  EXPECT_EQ(to_string(schedule[0]), "F0.0 F0.1 F0.2 B0.0 F0.3 B0.1 B0.2 B0.3");
  EXPECT_EQ(to_string(schedule[2]), "F2.0 B2.0 F2.1 B2.1 F2.2 B2.2 F2.3 B2.3");
  EXPECT_EQ(to_string(one_f_one_b(4, 1)[0]), "F0.0 B0.0");
}

/// The strictest rules that a back end can have: a stage does one thing at a time, and a send ends only together with
/// its receive. Returns the number of transfers, or -1 after a deadlock.
int run_unbuffered(const Schedule& schedule) {
  std::vector<size_t> next(schedule.size());
  const auto current = [&](int stage) {
    return next[stage] < schedule[stage].size() ? &schedule[stage][next[stage]] : nullptr;
  };
  int transfers = 0;
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 0; stage < std::ssize(schedule); ++stage) {
      const Action* action = current(stage);
      if (!action || action->kind == Kind::receive_activation || action->kind == Kind::receive_gradient) continue;
      if (!action->computes()) {
        const Kind kind = action->kind == Kind::send_activation ? Kind::receive_activation : Kind::receive_gradient;
        const Action* other = current(action->peer);
        if (!other || *other != Action{kind, action->chunk, action->micro_batch, -1, stage}) continue;
        ++next[action->peer];
        ++transfers;
      }
      ++next[stage];
      moved = true;
    }
  }
  for (int stage = 0; stage < std::ssize(schedule); ++stage) {
    if (current(stage)) return -1;
  }
  return transfers;
}

TEST(Transfers, NeverDeadlockWhateverTheCosts) {
  std::mt19937 random(5);
  for (int stages = 1; stages <= 16; ++stages) {
    for (int batches = 1; batches <= 2 * stages + 1; ++batches) {
      std::vector<ChunkCost> costs(stages);
      if (batches % 2 == 0) {
        for (ChunkCost& cost : costs) cost = {1 + int64_t(random() % 5), 1 + int64_t(random() % 9)};
      }
      const int edges = (stages - 1) * batches;
      ASSERT_EQ(run_unbuffered(add_transfers(one_f_one_b(stages, batches), costs)), 2 * edges)
          << stages << " " << batches;
      ASSERT_EQ(run_unbuffered(add_transfers(forward_only(stages, batches), costs)), edges) << stages << " " << batches;
    }
  }
}

TEST(Transfers, AnImpossibleScheduleShowsWhereItSticks) {
  Schedule schedule = one_f_one_b(2, 2);
  std::swap(schedule[1][0], schedule[1][1]);
  EXPECT_TRUE(throws<Bug>([&] { add_transfers(schedule, std::vector<ChunkCost>(2)); }, {"stage 1 waits at B1.0"}));
}

TEST(Balance, MinimisesTheDearestStageAndEvensOutTheRest) {
  using Runs = std::vector<Range>;
  EXPECT_EQ(balance(std::vector<int64_t>{0, 2, 2, 2, 2, 2, 2, 7}, 2), (Runs{{0, 6}, {6, 8}}));
  EXPECT_EQ(balance(std::vector<int64_t>{0, 2, 2, 2, 2, 90}, 3), (Runs{{0, 3}, {3, 5}, {5, 6}}));
  EXPECT_EQ(balance(std::vector<int64_t>{5, 5}, 1), (Runs{{0, 2}}));
}

Model tied_llama() {
  return make_llama({.shape = {.hidden = 8,
                               .layers = 6,
                               .heads = 2,
                               .kv_heads = 2,
                               .head_size = 4,
                               .ffn = 8,
                               .vocab = 16,
                               .tie_embeddings = true},
                     .sequence = 4});
}

TEST(Partition, ATiedTensorIsAUnitOfItsOwnThatTheFirstStageOwns) {
  const Model model = tied_llama();
  const Partition first(model, 3, 0);
  const Partition last(model, 3, 2);
  EXPECT_EQ(first.tied_stages, (std::vector{0, 2}));
  const Partition::UnitPlan& original = first.units.at(first.modules.front().units.at(0));
  const Partition::UnitPlan& copy = last.units.at(last.modules.back().units.at(0));
  EXPECT_EQ(original.parameters, copy.parameters);
  EXPECT_TRUE(original.shared && !original.copy && copy.shared && copy.copy);
  EXPECT_TRUE(Partition(model, 1, 0).tied_stages.empty());
}

TEST(Lowering, UnshardedGradientsAreReducedOnceAStep) {
  const Model model = tied_llama();
  const Partition partition(model, 1, 0);
  for (const int stage : {0, 1}) {
    const Program program = lower(one_f_one_b(1, 5), partition, ZeroPolicy::of(stage, 2));
    EXPECT_EQ(std::ranges::count(program, Kind::reduce, &Action::kind), partition.units.size());
    EXPECT_EQ(std::ranges::count(program, Kind::gather, &Action::kind), 0);
  }
}

TEST(Lowering, Zero3PrefetchesAndKeepsFewBuffers) {
  const Model model = tied_llama();
  const Partition partition(model, 2, 0);
  std::set<int> gathered;
  std::set<int> just_gathered;
  int reducing = 0;
  bool first = true;
  for (const Action& action : lower(one_f_one_b(2, 5), partition, ZeroPolicy::of(3, 2))) {
    if (action.kind == Kind::gather) gathered.insert(*just_gathered.insert(action.unit).first);
    if (action.kind == Kind::release) gathered.erase(action.unit);
    reducing += static_cast<int>(action.kind == Kind::reduce) - static_cast<int>(action.kind == Kind::collect);
    EXPECT_LE(gathered.size(), 3);
    EXPECT_LE(reducing, 2);
    if (!action.computes()) continue;
    const int unit = partition.modules[action.module].units.at(0);
    const bool reads = action.module > 0 || action.kind == Kind::forward;
    EXPECT_TRUE(!reads || (gathered.contains(unit) && (first || !just_gathered.contains(unit)))) << to_string(action);
    just_gathered.clear();
    first = false;
  }
  EXPECT_TRUE(gathered.empty());
  EXPECT_EQ(reducing, 0);
}

}  // namespace
}  // namespace braid::test
