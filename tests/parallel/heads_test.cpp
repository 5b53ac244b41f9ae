#include <braid/parallel/tensor/heads.h>

#include <gtest/gtest.h>

namespace braid {
namespace {

void expect_sound_split(int heads, int kv_heads, int ranks) {
  SCOPED_TRACE(testing::Message() << heads << " heads and " << kv_heads << " KV heads on " << ranks);
  int64_t next = 0;
  std::vector<int> owners(kv_heads);
  std::vector<int> holders(kv_heads);
  std::vector<Holders> claims;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<HeadRun> runs = split_heads(heads, kv_heads, {rank, ranks});
    EXPECT_LE(runs.size(), 3);
    for (const auto& [queries, keys, claim, owner] : runs) {
      ASSERT_EQ(queries.size() % keys.size(), 0);
      for (int64_t i = 0; i < queries.size(); ++i, ++next) {
        EXPECT_EQ(queries.begin + i, next);
        EXPECT_EQ(keys.begin + i / (queries.size() / keys.size()), next / (heads / kv_heads));
      }
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        ++holders[key];
        owners[key] += owner ? 1 : 0;
      }
      claims.push_back(claim);
    }
  }
  EXPECT_EQ(next, heads);
  EXPECT_EQ(owners, std::vector(kv_heads, 1));
  EXPECT_EQ(claims, std::vector(claims.size(), holders == owners ? Holders::one : Holders::partial));
}

TEST(Heads, EveryQueryMeetsItsKvHeadAndEachOfThoseHasOneOwner) {
  for (int heads = 1; heads <= 24; ++heads) {
    for (int kv_heads = 1; kv_heads <= heads; ++kv_heads) {
      for (int ranks = 1; ranks <= heads && heads % kv_heads == 0; ++ranks) expect_sound_split(heads, kv_heads, ranks);
    }
  }
}

}  // namespace
}  // namespace braid
