// What a mask leaves for attention to compute, and its price in a plan.

#include "kernels/meta/attention_cost.h"

#include <gtest/gtest.h>

#include "kernels/attention_tiles.h"

namespace braid::test {
namespace {

std::vector<int32_t> positions_of_documents(int64_t count, int64_t first, int length) {
  std::vector<int32_t> positions(count);
  for (int64_t token = 0; token < count; ++token) positions[token] = static_cast<int32_t>((first + token) % length);
  return positions;
}

meta::AttentionCost backward_cost(const meta::AttentionDevice& device, const AttentionShape& shape, AttentionMask mask,
                                  DType dtype = DType::bf16) {
  const Tensor queries = Tensor::matrix(nullptr, dtype, shape.tokens(), shape.queries().size());
  mask.positions = Tensor::matrix(nullptr, DType::i32, 1, std::ssize(mask.host_positions));
  return meta::attention_cost(device, {{queries}, queries, Tensor::matrix(nullptr, DType::f32, 1, 1)}, shape, mask,
                              /*backward=*/true);
}

TEST(AttentionMasks, TilesCoverEveryVisiblePairOnceAndNoSquareWithoutOne) {
  const AttentionShape shape{2, 700, 1, 1, 8};
  for (const auto& [offset, window, length] :
       {std::array{0, 0, 5000}, {0, 200, 5000}, {0, 0, 300}, {450, 0, 170}, {450, 129, 333}, {7, 1, 1}}) {
    std::vector<int32_t> positions = positions_of_documents(shape.sequence, offset, length);
    for (const int32_t position : positions_of_documents(shape.sequence, offset, length + 90))
      positions.push_back(position);
    const AttentionMask mask{.query_offset = offset, .window = window, .host_positions = positions};
    const auto seen = [&](int64_t sequence, int64_t query) {
      const int64_t in_document = positions[sequence * shape.sequence + query] + 1;
      const int64_t count = mask.window > 0 ? std::min(in_document, mask.window) : in_document;
      return Range{1 - count, 1}.shifted(mask.query_offset + query);
    };
    int64_t visible = 0;
    for (int64_t token = 0; token < shape.tokens(); ++token)
      visible += seen(token / shape.sequence, token % shape.sequence).size();
    EXPECT_EQ(visible_pairs(shape, mask), visible);

    int64_t covered = 0;
    attention_tiles::for_each(shape, mask, [&](const attention_tiles::Tile& tile) {
      EXPECT_LE(tile.keys.size(), attention_tiles::most_keys(shape, mask));
      for (int64_t sequence = tile.sequences.begin; sequence < tile.sequences.end; ++sequence) {
        EXPECT_LT(seen(sequence, tile.queries.begin).begin, tile.keys.begin + attention_tiles::tokens);
        for (int64_t query = tile.queries.begin; query < tile.queries.end; ++query)
          covered += seen(sequence, query).intersect(tile.keys).size();
      }
    });
    EXPECT_EQ(covered, visible);
  }
}

TEST(AttentionCost, FollowsTheMask) {
  const std::vector<int32_t> positions = positions_of_documents(4096, 0, 256);
  for (const meta::AttentionDevice& device : {meta::AttentionDevice{}, {.is_gpu = true}}) {
    const auto flops = [&](const AttentionShape& shape, const AttentionMask& mask) {
      return backward_cost(device, shape, mask).flops;
    };
    const AttentionShape whole{1, 4096, 8, 2, 64};
    const AttentionShape half{1, 2048, 8, 2, 64};
    EXPECT_EQ(flops(whole, {.host_positions = positions}), flops({16, 256, 8, 2, 64}, {}));
    EXPECT_EQ(flops(half, {}) + flops(half, {.query_offset = 2048}), flops(whole, {}));
    EXPECT_LT(flops(whole, {.window = 256}), flops(whole, {}) / 5);
  }
}

TEST(AttentionCost, FollowsTheMethodThatTheCardWillUse) {
  const std::vector<int32_t> positions = positions_of_documents(4096, 0, 4096);
  const auto is_fused = [&](attention_fusion::Platform platform, int64_t head_size, const AttentionMask& mask,
                            DType dtype = DType::bf16) {
    return backward_cost({true, platform}, {1, 4096, 8, 2, head_size}, mask, dtype).launches == 1;
  };
  const AttentionMask documents{.host_positions = positions};
  EXPECT_TRUE(is_fused({}, 256, documents));
  EXPECT_FALSE(is_fused({}, 64, {}, DType::f32));
  EXPECT_FALSE(is_fused({}, 72, documents));
  EXPECT_FALSE(is_fused({.version = 90500}, 64, documents));
  EXPECT_TRUE(is_fused({.capability = 80}, 128, {.query_offset = 64, .window = 512}));
  EXPECT_FALSE(is_fused({.capability = 80}, 128, documents));
  EXPECT_FALSE(is_fused({.capability = 80}, 256, {}));
}

TEST(AttentionCost, WorkspaceIsLinearUpToAMillionTokens) {
  for (const meta::AttentionDevice& device :
       {meta::AttentionDevice{.is_gpu = true}, {true, attention_fusion::Platform{}}}) {
    const meta::AttentionCost few = backward_cost(device, {1, 1 << 10, 32, 8, 128}, {});
    const meta::AttentionCost many = backward_cost(device, {1, 1 << 20, 32, 8, 128}, {});
    EXPECT_EQ(many.workspace_bytes, 1024 * few.workspace_bytes);
    EXPECT_GE(many.flops, int64_t{5} * 32 * 128 << 40);
  }
}

}  // namespace
}  // namespace braid::test
