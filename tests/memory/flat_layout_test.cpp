#include "memory/zero/flat_layout.h"

#include <map>

#include <gtest/gtest.h>

#include <braid/core/error.h>

namespace braid {
namespace {

const GlobalTensor gain{.name = "gain", .rows = 2, .vector = true};
const GlobalTensor query{.name = "query", .rows = 40, .columns = 23};
const GlobalTensor key{.name = "key", .rows = 20, .columns = 23};

TEST(FlatLayout, ShardsHoldEveryElementOnceAndSegmentsStopAtEdges) {
  Parameter replicated(Piece{gain, whole(gain), false});
  Parameter fused({Piece{query, {{20, 40}, {0, 23}}}, Piece{key, {{10, 20}, {0, 23}}}});
  const std::vector parameters{&replicated, &fused};

  for (const int shards : {1, 3, 5, 7, 16}) {
    std::map<std::tuple<std::string, int64_t, int64_t>, int> held;
    int64_t decayed = 0;
    int64_t unowned = 0;
    for (int index = 0; index < shards; ++index) {
      const FlatLayout layout(parameters, shards, index);
      EXPECT_EQ(layout.shard.size() * shards, layout.size);
      EXPECT_EQ(layout.shard.size() % FlatLayout::alignment, 0);
      for (const auto& [piece, box, range] : layout.fragments) {
        EXPECT_EQ(box.intersect(piece->box), box);
        for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
          for (int64_t column = box.columns.begin; column < box.columns.end; ++column) {
            EXPECT_EQ((++held[{piece->tensor.name, row, column}]), 1);
          }
        }
      }
      for (const auto& [range, decays, owner] : layout.segments) {
        decayed += decays ? range.size() : 0;
        unowned += owner ? 0 : range.size();
      }
    }
    EXPECT_EQ(held.size(), 2 + 30 * 23);
    EXPECT_EQ(decayed, 30 * 23);
    EXPECT_EQ(unowned, 2);
  }
}

TEST(Parameter, RefusesPiecesThatDoNotStackAndUseWithoutStorage) {
  EXPECT_THROW(Parameter({Piece{query, whole(query)}, Piece{gain, whole(gain)}}), Bug);
  EXPECT_THROW(Parameter(Piece{key, whole(query)}), Bug);
  Parameter parameter(Piece{key, whole(key)});
  EXPECT_THROW(parameter.value(), Bug);
  EXPECT_THROW(parameter.gradient(), Bug);
}

}  // namespace
}  // namespace braid
