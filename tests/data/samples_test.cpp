#include <map>
#include <numeric>
#include <set>

#include "data/order.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using Samples = DataTest;

TEST_F(Samples, OverlapByOneTokenAndWrap) {
  folder_.write("a.txt", "abcdefghijkl");
  const Datasets data = open({"a.txt"}, 3);
  EXPECT_EQ(data.validation, nullptr);
  EXPECT_EQ(data.train->size(), 3);
  for (const int64_t pass : {int64_t{0}, int64_t{1}, int64_t{1} << 40}) {
    EXPECT_EQ(read(*data.train, 3 * pass).inputs, ids_of("abc"));
    EXPECT_EQ(read(*data.train, 3 * pass).targets, ids_of("bcd"));
    EXPECT_EQ(read(*data.train, 3 * pass + 2).inputs, ids_of("ghi"));
    EXPECT_EQ(read(*data.train, 3 * pass + 2).targets, ids_of("hij"));
    EXPECT_EQ(data.train->target_count(3 * pass + 2), 3);
  }
}

TEST_F(Samples, AValidationFractionComesOffTheEndAndIsPadded) {
  folder_.write("a.txt", "abcdefghijklmnopqrst");
  config_.data = {.validation_fraction = 0.3, .shuffle = true};
  const Datasets data = open({"a.txt"}, 3);
  EXPECT_EQ(data.train->size(), 4);
  for (int64_t i = 0; i < 8; ++i) EXPECT_LT(read(*data.train, i).targets.back(), 'o');
  ASSERT_EQ(data.validation->size(), 2);
  EXPECT_EQ(read(*data.validation, 0).inputs, ids_of("opq"));
  EXPECT_EQ(read(*data.validation, 1).inputs, (Ids{'r', 's', 0}));
  EXPECT_EQ(read(*data.validation, 1).targets, (Ids{'s', 't', masked_target}));
  EXPECT_EQ(read(*data.validation, 2).targets, Ids(3, masked_target));
  EXPECT_EQ(data.validation->target_count(0), 3);
  EXPECT_EQ(data.validation->target_count(1), 2);
  EXPECT_EQ(data.validation->target_count(2), 0);
}

TEST_F(Samples, ValidationFilesLeaveTrainWhole) {
  folder_.write("a.txt", "abcdefg");
  config_.data.validation = {folder_.write("b.txt", "xy")};
  const Datasets data = open({"a.txt"}, 3);
  EXPECT_EQ(data.train->size(), 2);
  EXPECT_EQ(read(*data.validation, 0).targets, (Ids{'y', masked_target, masked_target}));
}

TEST_F(Samples, TooLittleDataIsRefusedByName) {
  folder_.write("empty.txt", "");
  folder_.write("two.txt", "ab");
  folder_.write("three.txt", "abc");
  EXPECT_TRUE(refused("empty.txt", {"empty.txt has 0 tokens"}));
  EXPECT_TRUE(refused("two.txt", {"two.txt has 2 tokens", "data.seq_len"}));
  EXPECT_EQ(open({"three.txt"}, 2).train->size(), 1);
  config_.data.validation_fraction = 0.01;
  EXPECT_TRUE(refused("three.txt", {"data.validation", "three.txt has 0 tokens"}));
  config_.data.validation_fraction = 0.7;
  EXPECT_TRUE(refused("three.txt", {"data.train", "beside the validation fraction"}));
}

TEST_F(Samples, EachShuffledPassVisitsAllInItsOwnOrder) {
  Ids sorted(60);
  std::iota(sorted.begin(), sorted.end(), 'A');
  folder_.write("a.txt", std::string(sorted.begin(), sorted.end()) + "!");
  config_.data.shuffle = true;
  const auto order = [&](uint64_t seed, int64_t pass) {
    config_.train.seed = seed;
    const Datasets data = open({"a.txt"}, 1);
    Ids visited;
    for (int64_t i = 0; i < 60; ++i) visited.push_back(read(*data.train, 60 * pass + i).inputs[0]);
    EXPECT_TRUE(std::ranges::is_permutation(visited, sorted));
    return visited;
  };
  EXPECT_EQ(order(0, 1), order(0, 1));
  EXPECT_EQ((std::set{sorted, order(0, 0), order(0, 1), order(1, 0), order(1, 1)}).size(), 5U);
}

TEST_F(Samples, AMixtureKeepsItsProportionsAndEachSourcesOrder) {
  folder_.write("a.txt", "abcdefg.");
  folder_.write("b.txt", "ABC.");
  folder_.write("c.txt", "01234.");
  config_.data.train_weights = {0.5, 3, 1.5};
  const Datasets data = open({"a.txt", "b.txt", "c.txt"}, 1);
  EXPECT_EQ(data.train->size(), 15);
  const std::array<std::string, 3> passes{"abcdefg", "ABC", "01234"};
  std::array<size_t, 3> taken{};
  for (int64_t i = 0; i < 1000; ++i) {
    const int32_t id = read(*data.train, i).inputs[0];
    const size_t source = id >= 'a' ? 0 : id >= 'A' ? 1 : 2;
    ASSERT_EQ(id, passes[source][taken[source]++ % passes[source].size()]);
    ASSERT_NEAR(taken[source], (i + 1) * config_.data.train_weights[source] / 5, 1);
  }
  int seconds = 0;
  for (int64_t i = 0; i < 100; ++i) seconds += std::isupper(read(*data.train, (int64_t{1} << 60) + i).inputs[0]) != 0;
  EXPECT_NEAR(seconds, 60, 2);
}

TEST_F(Samples, AValidationFractionComesOffEachSourceOfAMixture) {
  folder_.write("a.txt", "abcdefgh");
  folder_.write("b.txt", "ABCDEFGHIJKL");
  config_.data = {.validation_fraction = 0.25, .train_weights = {1, 1}};
  const Datasets data = open({"a.txt", "b.txt"}, 2);
  EXPECT_EQ(data.train->size(), 2 + 4);
  ASSERT_EQ(data.validation->size(), 2);
  EXPECT_EQ(read(*data.validation, 0).targets, (Ids{'h', masked_target}));
  EXPECT_EQ(read(*data.validation, 1).targets, ids_of("KL"));
  EXPECT_EQ(data.validation->target_count(2), 0);
}

TEST_F(Samples, TheTurnsOfAMixtureAreCountedAsTheyAreTaken) {
  std::vector<std::string> names;
  for (char letter = 'a'; letter <= 'k'; ++letter) {
    names.push_back(folder_.write(std::string(1, letter), std::string(2, letter)));
    config_.data.train_weights.push_back(0.1 + letter * letter % 7);
  }
  const Datasets data = open(names, 1);
  std::vector<int64_t> taken(names.size());
  for (int64_t i = 0; i < 300; ++i) {
    ASSERT_EQ(count_turns(config_.data.train_weights, i), taken);
    ++taken[read(*data.train, i).inputs[0] - 'a'];
  }
}

TEST(Permute, IsABijectionAtAnySize) {
  for (const int64_t size : {1, 2, 3, 63, 64, 65, 256, 257, 5000}) {
    std::set<int64_t> images;
    for (int64_t i = 0; i < size; ++i) images.insert(permute(i, size, 42));
    EXPECT_EQ(std::ssize(images), size);
    EXPECT_EQ(*images.begin(), 0);
    EXPECT_EQ(*images.rbegin(), size - 1);
  }
}

TEST(Permute, FavoursNoOrderOrPlace) {
  std::map<std::array<int64_t, 3>, int> orders;
  std::array<int, 8> eighths{};
  constexpr int64_t huge = int64_t{5} << 50;
  for (int i = 0; i < 4800; ++i) {
    ++orders[{permute(0, 4, i), permute(1, 4, i), permute(2, 4, i)}];
    ++eighths.at(permute(i, huge, 7) / (huge / 8));
  }
  // Four standard deviations of the binomial counts.
  EXPECT_EQ(orders.size(), 24U);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 200, 55);
  for (const int count : eighths) EXPECT_NEAR(count, 600, 92);
}

TEST_F(Samples, SyntheticIdsDependOnlyOnSeedAndPosition) {
  const ReadSample whole = read(*open({"synthetic"}, 700, 7).train, 0);
  EXPECT_EQ(std::set(whole.inputs.begin(), whole.inputs.end()), (std::set{0, 1, 2, 3, 4, 5, 6}));
  const ReadSample part = read(*open({"synthetic"}, 21, 7).train, 3);
  EXPECT_EQ(part.inputs, Ids(whole.inputs.begin() + 63, whole.inputs.begin() + 84));
  EXPECT_EQ(part.targets, Ids(whole.inputs.begin() + 64, whole.inputs.begin() + 85));
  config_.train.seed = 1;
  EXPECT_NE(read(*open({"synthetic"}, 21, 7).train, 3).inputs, part.inputs);
}

TEST_F(Samples, SyntheticValidationIsSmallAndApart) {
  config_.data.validation = {"synthetic"};
  const Datasets named = open({"synthetic"}, 16);
  EXPECT_EQ(named.validation->size(), 16);
  EXPECT_EQ(named.validation->target_count(15), 16);
  EXPECT_NE(read(*named.validation, 0).inputs, read(*named.train, 0).inputs);
  config_.data = {.validation_fraction = 0.5};
  EXPECT_EQ(open({"synthetic"}, 16).validation->size(), 16);
}

}  // namespace
}  // namespace braid::test
