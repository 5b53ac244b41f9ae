#include <braid/parallel/mesh.h>

#include <gtest/gtest.h>

#include <braid/core/error.h>
#include "parallel/layout.h"

namespace braid {
namespace {

TEST(Mesh, TheLastAxisIsInnermostAndThereMayBeAnyNumber) {
  const Mesh mesh({{"pipeline", 3}, {"data", 2}, {"context", 1}, {"tensor", 2}}, 9);
  EXPECT_EQ(mesh.size(), 12);
  EXPECT_EQ(mesh.index("pipeline"), 2);
  EXPECT_EQ(mesh.group("tensor").members, (std::vector{8, 9}));
  EXPECT_EQ(mesh.group("context").members, (std::vector{9}));
  EXPECT_EQ(mesh.group("data").members, (std::vector{9, 11}));
  EXPECT_EQ(mesh.group("pipeline").members, (std::vector{1, 5, 9}));
  EXPECT_EQ(mesh.subgroup("ends", "pipeline", std::vector{0, 2}).members, (std::vector{1, 9}));
  EXPECT_EQ(mesh.subgroup("front", "pipeline", std::vector{0, 1}).members, (std::vector{9}));
}

TEST(Mesh, AnAxisCanBeCutIntoRuns) {
  const Mesh mesh({{"data", 6}, {"tensor", 2}}, 9);
  EXPECT_EQ(mesh.within_run("shards", "data", 3).members, (std::vector{7, 9, 11}));
  EXPECT_EQ(mesh.across_runs("copies", "data", 3).members, (std::vector{3, 9}));
  EXPECT_THROW(mesh.within_run("shards", "data", 4), Bug);
}

TEST(Mesh, RefusesMisuse) {
  EXPECT_THROW(Mesh({{"data", 2}}, 2), Bug);
  EXPECT_THROW(Mesh({{"data", 2}, {"data", 2}}, 0), Bug);
  EXPECT_THROW(Mesh({{"data", 2}}, 0).group("expert"), Bug);
}

TEST(Layout, NamesEachGroupByItsPurpose) {
  using Ranks = std::vector<int>;
  const ParallelConfig parallel{.data = 4, .tensor = 2, .pipeline = 2, .zero = 3, .shard_size = 2};
  const Layout layout(parallel);
  EXPECT_EQ(layout.ranks(), 16);
  for (int rank = 0; rank < 16; ++rank) EXPECT_EQ(layout.rank_at(layout.coordinates(rank)), rank);
  EXPECT_EQ(layout.tensor_group(13).members, (Ranks{12, 13}));
  EXPECT_EQ(layout.shard_group(13).members, (Ranks{13, 15}));
  EXPECT_EQ(layout.shard_holders(13).members, (Ranks{9, 13}));
  EXPECT_EQ(layout.pipeline_group(13, "").members, (Ranks{5, 13}));
  EXPECT_EQ(layout.box_holders(13).members.size(), 8);
  EXPECT_EQ(Layout(parallel, {.period = 2}).replica(13).members, (Ranks{4, 5, 6, 7, 12, 13, 14, 15}));
}

}  // namespace
}  // namespace braid
