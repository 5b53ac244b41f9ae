// What every back end's Communicator must compute.

#include <random>

#include "tests/comm/rig.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

using Kind = Transfer::Kind;
using Integers = std::vector<int32_t>;

// From nothing, over fewer elements than ranks, to many chunks with a ragged end.
constexpr std::array<int64_t, 6> counts{0, 1, 2, 1031, 20'001, 300'007};

// Different at every index, rank and salt.
Integers pattern(int rank, int64_t count, int salt = 0) {
  Integers values(count);
  std::iota(values.begin(), values.end(), (rank + 1) * 3'000'017 + salt * 1'009);
  return values;
}

Integers pattern_sum(const std::vector<int>& ranks, int64_t count, int salt = 0) {
  int32_t next = 0;
  for (const int rank : ranks) next += pattern(rank, 1, salt)[0];
  Integers sums(count);
  const auto step = static_cast<int32_t>(ranks.size());
  for (int32_t& sum : sums) sum = std::exchange(next, next + step);
  return sums;
}

std::vector<int> all_ranks(const World& world) {
  std::vector<int> ranks(world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// Small whole numbers, whose sums are exact in every type and order.
template <class T>
void check_exact_sum(World& world, Rig& rig, DType dtype, int64_t count) {
  std::vector<T> values(count), sums(count);
  const int size = world.size();
  for (int64_t index = 0; index < count; ++index) {
    values[index] = T(static_cast<float>(index % 13 - world.rank()));
    const int64_t sum = index % 13 * size - size * (size - 1) / 2;
    sums[index] = T(static_cast<float>(sum));
  }
  const Tensor data = rig.upload(dtype, values);
  rig.everyone().all_reduce(rig.stream(), data);
  EXPECT_EQ(rig.download<uint8_t>(data), rig.download<uint8_t>(rig.upload(dtype, sums)))
      << count << " " << name_of(dtype);
}

// Multiples of a large odd number use all 64 bits, and their sums overflow.
void check_wrapping_sum(World& world, Rig& rig, int64_t count) {
  const auto multiples = [](const Integers& factors) {
    std::vector<uint64_t> values(factors.begin(), factors.end());
    for (uint64_t& value : values) value *= 0x9E3779B97F4A7C15;
    return values;
  };
  const int64_t total = count * world.size();
  const std::vector<uint64_t> values = multiples(pattern(world.rank(), total));
  const std::vector<uint64_t> sums = multiples(pattern_sum(all_ranks(world), total));
  const Tensor reduced = rig.upload(DType::i64, values);
  rig.everyone().all_reduce(rig.stream(), reduced);
  EXPECT_EQ(rig.download<uint64_t>(reduced), sums) << count;

  const Tensor scattered = rig.upload(DType::i64, values);
  rig.everyone().reduce_scatter(rig.stream(), scattered);
  rig.everyone().all_gather(rig.stream(), scattered, scattered.slice(split(total, world.size(), world.rank())));
  EXPECT_EQ(rig.download<uint64_t>(scattered), sums) << count;
}

void check_sums(World& world, Rig& rig) {
  for (const int64_t count : {1, 20'001}) check_wrapping_sum(world, rig, count);
  for (const int64_t count : counts) {
    const Tensor data = rig.upload(DType::i32, pattern(world.rank(), count));
    rig.everyone().all_reduce(rig.stream(), data);
    EXPECT_EQ(rig.download<int32_t>(data), pattern_sum(all_ranks(world), count)) << count;
  }
  for (const int64_t count : {3, 70'001}) {
    check_exact_sum<float>(world, rig, DType::f32, count);
    check_exact_sum<double>(world, rig, DType::f64, count);
    check_exact_sum<BFloat16>(world, rig, DType::bf16, count);
  }
}

void check_rounding(World& world, Rig& rig) {
  std::mt19937 random(world.rank());
  for (const int64_t count : {257, 40'003}) {
    std::vector<float> values(count);
    for (float& value : values) value = 1e9f / static_cast<float>(random() | 1);
    std::string first;
    for (int run = 0; run < 2; ++run) {
      const Tensor data = rig.upload(DType::f32, values);
      rig.everyone().all_reduce(rig.stream(), data);
      const std::vector<char> bytes = rig.download<char>(data);
      for (const std::string& other : world.all_gather({bytes.data(), bytes.size()})) {
        if (first.empty()) first = other;
        EXPECT_TRUE(other == first) << count;
      }
    }
  }
}

void check_parts(World& world, Rig& rig) {
  for (const int64_t count : {0, 1, 1031, 100'003}) {
    const int64_t total = count * world.size();
    const Range own{count * world.rank(), count * (world.rank() + 1)};
    const Tensor whole = rig.upload(DType::i32, pattern(world.rank(), total));
    const Integers sums = pattern_sum(all_ranks(world), total);
    rig.everyone().reduce_scatter(rig.stream(), whole);
    EXPECT_EQ(rig.download<int32_t>(whole.slice(own)), Integers(sums.begin() + own.begin, sums.begin() + own.end));
    rig.everyone().all_gather(rig.stream(), whole, whole.slice(own));
    EXPECT_EQ(rig.download<int32_t>(whole), sums) << "in place, " << count;

    Integers parts;
    for (const int rank : all_ranks(world)) {
      const Integers part = pattern(rank, count);
      parts.insert(parts.end(), part.begin(), part.end());
    }
    rig.everyone().all_gather(rig.stream(), whole, rig.upload(DType::i32, pattern(world.rank(), count)));
    EXPECT_EQ(rig.download<int32_t>(whole), parts) << "out of place, " << count;
  }
}

void check_broadcast(World& world, Rig& rig) {
  for (const int64_t count : {0, 1, 100'003}) {
    for (const int root : all_ranks(world)) {
      const Tensor data = rig.upload(DType::i32, pattern(world.rank(), count));
      rig.everyone().broadcast(rig.stream(), data, root);
      EXPECT_EQ(rig.download<int32_t>(data), pattern(root, count)) << count << " from " << root;
    }
  }
}

void check_barrier(World& world, Rig& rig) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  if (world.rank() == 0) usleep(30'000);
  const int64_t entered = now();
  rig.everyone().barrier(rig.stream());
  rig.stream().synchronize();
  const int64_t left = now();
  for (const std::string& other : world.all_gather(std::to_string(entered))) EXPECT_LE(std::stoll(other), left);
}

void check_transfers(World& world, Rig& rig) {
  const int next = (world.rank() + 1) % world.size();
  const int previous = (world.rank() + world.size() - 1) % world.size();
  // A ring with all sends first, and the largest first, so that later messages could overtake it.
  std::vector<Transfer> transfers;
  for (auto count = counts.rbegin(); count != counts.rend(); ++count) {
    transfers.push_back({Kind::send, next, rig.upload(DType::i32, pattern(world.rank(), *count, *count % 7))});
  }
  for (auto count = counts.rbegin(); count != counts.rend(); ++count) {
    transfers.push_back({Kind::receive, previous, rig.upload(DType::i32, Integers(*count))});
  }
  rig.everyone().exchange(rig.stream(), transfers);
  rig.everyone().exchange(rig.stream(), {});
  for (const auto& [kind, peer, tensor] : std::span(transfers).subspan(counts.size())) {
    EXPECT_EQ(rig.download<int32_t>(tensor), pattern(previous, tensor.count(), tensor.count() % 7));
  }

  // One side groups what the other does in turn, as at the start of a 1F1B pipeline.
  if (world.size() == 1 || world.rank() > 1) return;
  const Transfer send{Kind::send, 1 - world.rank(), rig.upload(DType::i32, pattern(world.rank(), 5))};
  const Transfer receive{Kind::receive, 1 - world.rank(), rig.upload(DType::i32, Integers(5))};
  if (world.rank() == 0) {
    rig.everyone().exchange(rig.stream(), std::array{send, receive});
  } else {
    rig.everyone().exchange(rig.stream(), {&send, 1});
    rig.everyone().exchange(rig.stream(), {&receive, 1});
  }
  EXPECT_EQ(rig.download<int32_t>(receive.tensor), pattern(1 - world.rank(), 5));
}

void check_overlap(World& world, Rig& rig) {
  std::vector<Group> groups{{"again", all_ranks(world)}, {"parity", {}}};
  for (int rank = world.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == world.rank() % 2) groups[1].members.push_back(rank);
  }
  if (world.rank() == 0) groups.insert(groups.begin(), {"alone", {0}});  // so that ranks count groups differently

  constexpr int calls = 12;
  const auto count_of = [](int call) { return call % 3 == 0 ? 40'001 : 7; };
  std::vector<std::unique_ptr<Communicator>> communicators;
  std::vector<Stream*> streams;
  std::vector<std::vector<Tensor>> tensors(groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    communicators.push_back(rig.transport().connect(groups[group]));
    streams.push_back(&rig.device().add_stream(groups[group].name));
    EXPECT_EQ(groups[group].members.at(communicators.back()->rank()), world.rank());
    for (int call = 0; call < calls; ++call) {
      tensors[group].push_back(rig.upload(DType::i32, pattern(world.rank(), count_of(call), call)));
    }
  }
  for (int call = 0; call < calls; ++call) {
    for (size_t group = 0; group < groups.size(); ++group) {
      communicators[group]->all_reduce(*streams[group], tensors[group][call]);
    }
  }
  for (Stream* stream : streams) rig.stream().wait(stream->record());
  for (size_t group = 0; group < groups.size(); ++group) {
    for (int call = 0; call < calls; ++call) {
      EXPECT_EQ(rig.download<int32_t>(tensors[group][call]), pattern_sum(groups[group].members, count_of(call), call))
          << groups[group].name << ", call " << call;
    }
  }
}

void check_succession(World& world, const BackEnd& back_end) {
  for (int round = 0; round < 2; ++round) {
    Rig rig(back_end, world);
    const Tensor data = rig.upload(DType::i32, pattern(world.rank(), 100'003, round));
    if (world.rank() == world.size() - 1) usleep(20'000);
    rig.everyone().broadcast(rig.stream(), data, 0);
    EXPECT_EQ(rig.download<int32_t>(data), pattern(0, 100'003, round));
  }
}

void check_arguments(World& world, Rig& rig) {
  Communicator& everyone = rig.everyone();
  const Tensor data = rig.upload(DType::i32, Integers(4));
  const Transfer stray{Kind::send, -1, data};
  EXPECT_THROW(everyone.all_reduce(rig.stream(), data.reshape(2, 2).slice_columns({0, 1})), Bug);
  EXPECT_THROW(everyone.all_gather(rig.stream(), data, data.slice({0, 3})), Bug);
  EXPECT_THROW(everyone.broadcast(rig.stream(), data, world.size()), Bug);
  EXPECT_THROW(everyone.exchange(rig.stream(), {&stray, 1}), Bug);
  if (world.size() == 1) return;
  EXPECT_THROW(everyone.reduce_scatter(rig.stream(), data.slice({0, 1})), Bug);
}

class Collectives : public testing::TestWithParam<std::tuple<BackEnd, int>> {
 protected:
  const BackEnd& back_end() const { return std::get<0>(GetParam()); }
  int ranks() const { return std::get<1>(GetParam()); }

  void SetUp() override {
    const int most = back_end().most_ranks();
    if (most == 0) GTEST_SKIP() << back_end().name << " is absent";
    if (most < ranks()) GTEST_SKIP() << back_end().name << " can run only " << most << " ranks here";
  }

  void run(const std::function<void(World&, Rig&)>& body) const {
    on_ranks(ranks(), [&](World& world) {
      Rig rig(back_end(), world);
      body(world, rig);
    });
  }
};

TEST_P(Collectives, AllReduceSumsEveryTypeAndSize) { run(check_sums); }
TEST_P(Collectives, RoundedSumsHaveTheSameBitsOnAllMembersAndInEveryRun) { run(check_rounding); }
TEST_P(Collectives, ReduceScatterAndAllGatherWorkOnEqualParts) { run(check_parts); }
TEST_P(Collectives, BroadcastComesFromAnyRoot) { run(check_broadcast); }
TEST_P(Collectives, BarrierWaitsForTheLastMember) { run(check_barrier); }
TEST_P(Collectives, TransfersAdvanceTogetherAndMatchInOrder) { run(check_transfers); }
TEST_P(Collectives, SeveralCommunicatorsHaveCallsInFlight) { run(check_overlap); }
TEST_P(Collectives, BadArgumentsAreRefusedAtOnce) { run(check_arguments); }
TEST_P(Collectives, TransportsFollowEachOtherAndAFastRankBreaksNoSlowOne) {
  on_ranks(ranks(), [&](World& world) { check_succession(world, back_end()); });
}

class CollectivesInOneJob : public Collectives {};

TEST_P(CollectivesInOneJob, PassEveryCheck) {
  on_ranks(ranks(), [&](World& world) {
    check_succession(world, back_end());
    Rig rig(back_end(), world);
    for (const auto check : {check_sums, check_rounding, check_parts, check_broadcast, check_barrier, check_transfers,
                             check_overlap, check_arguments}) {
      check(world, rig);
    }
  });
}

auto jobs(bool slow) {
  std::vector<std::tuple<BackEnd, int>> jobs;
  for (const BackEnd& back_end : back_ends()) {
    if (back_end.starts_slowly != slow) continue;
    for (const int size : back_end.sizes) jobs.emplace_back(back_end, size);
  }
  return testing::ValuesIn(jobs);
}

std::string job_name(const testing::TestParamInfo<std::tuple<BackEnd, int>>& info) {
  return std::get<0>(info.param).name + "_on_" + std::to_string(std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(, Collectives, jobs(/*slow=*/false), job_name);
INSTANTIATE_TEST_SUITE_P(, CollectivesInOneJob, jobs(/*slow=*/true), job_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Collectives);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CollectivesInOneJob);

}  // namespace
}  // namespace braid::test
