// How every back end's Communicator must fail.

#include <braid/core/host.h>
#include <braid/kernels/operators.h>
#include "tests/comm/processes.h"
#include "tests/comm/rig.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

using Action = std::function<void(Rig&, Tensor)>;

constexpr int ranks = 3;

enum class Moment { start, collective, receive };

void all_reduce(Rig& rig, Tensor data) { rig.everyone().all_reduce(rig.stream(), data); }

Action transfer(Transfer::Kind kind, int peer, int64_t count) {
  return [=](Rig& rig, Tensor data) {
    rig.everyone().exchange(rig.stream(), std::array{Transfer{kind, peer, data.slice({0, count})}});
  };
}

Action send(int peer, int64_t count) { return transfer(Transfer::Kind::send, peer, count); }
Action receive(int peer, int64_t count) { return transfer(Transfer::Kind::receive, peer, count); }

testing::AssertionResult fails(Rig& rig, const Action& action, std::initializer_list<std::string_view> parts) {
  const Tensor data = rig.upload(DType::f32, std::vector<float>(300'000));
  action(rig, data);
  return throws<CommError>([&] { rig.stream().synchronize(); }, parts);
}

class Failures : public testing::TestWithParam<BackEnd> {
 protected:
  void SetUp() override {
    const int most = GetParam().most_ranks();
    if (most == 0) GTEST_SKIP() << GetParam().name << " is absent";
    if (most < ranks) GTEST_SKIP() << GetParam().name << " can run only " << most << " ranks here";
  }

  // Rank 2 takes the signal. In the receive, rank 0 waits only for rank 1, which waits for rank 2.
  static void lose_rank(World& world, int signal, Moment moment) {
    const auto strike = [&] {
      world.barrier();
      if (world.rank() == 2) raise(signal);
      if (signal == SIGSTOP) world.set_timeout(Seconds(0.7));
    };
    if (moment == Moment::start) strike();
    Rig rig(GetParam(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(3000));  // one piece, if it is staged
    rig.everyone().set_purpose("the warm-up");
    all_reduce(rig, data.slice({0, 5}));
    rig.stream().synchronize();
    std::this_thread::sleep_for(Seconds(0.4));  // for a heartbeat to tell of it
    strike();
    rig.everyone().set_purpose("the step");
    (moment == Moment::receive ? receive(world.rank() + 1, 8) : all_reduce)(rig, data);
    rig.stream().synchronize();
  }

  static void expect_rank_report(const std::string& message, int signal, Moment moment) {
    const std::string victim = "\n  rank 2 on " + host_name() + (signal == SIGSTOP ? ": silent" : ": ended");
    EXPECT_TRUE(contains(message, {victim}));
    if (moment != Moment::start || !GetParam().starts_slowly) {  // a driver may take longer than the store waits
      EXPECT_TRUE(contains(message, {"ranks 0-1: waiting in "}));
    }
    if (signal == SIGSTOP) {
      EXPECT_TRUE(contains(message, {"rank 2 is frozen"}));
    }
    if (moment == Moment::start) return;
    const std::string call = moment == Moment::receive ? "receive of 8" : "all_reduce of 3000";
    EXPECT_TRUE(contains(message, {"all_reduce of 5 fp32 in group 'everyone' for the warm-up",
                                   "waiting in " + call + " fp32 in group 'everyone' for the step"}));
  }

  static void expect_ranks_name_victim(int signal, Moment moment) {
    on_unsupervised_ranks(ranks, 2, [&](World& world) {
      try {
        lose_rank(world, signal, moment);
        ADD_FAILURE() << "nothing was thrown";
      } catch (const CommError& error) {
        expect_rank_report(error.what(), signal, moment);
      }
    });
  }

  static void expect_launcher_names_victim(int signal, Moment moment) {
    std::vector<std::string> log;
    const auto body = [&](World& world) { return lose_rank(world, signal, moment), 0; };
    EXPECT_EQ(run_local_ranks(ranks, body, [&](std::string_view line) { log.emplace_back(line); }), 1);
    ASSERT_EQ(log.size(), 1);
    EXPECT_TRUE(log[0].starts_with(signal == SIGSTOP ? "rank 2 is frozen" : "rank 2 was killed by SIGKILL")) << log[0];
    expect_rank_report(log[0], signal, moment);
  }

  // Rank 2 has no part in it, and hears of it all the same.
  void expect_mismatch(const Action& first, const Action& second, std::initializer_list<std::string_view> parts) {
    on_ranks(ranks, [&](World& world) {
      Rig rig(GetParam(), world);
      if (world.rank() < 2) {
        EXPECT_TRUE(fails(rig, world.rank() == 0 ? first : second, parts));
      } else {
        EXPECT_TRUE(throws<CommError>([&] { world.barrier(); }, parts));
      }
    });
  }
};

TEST_P(Failures, ADeadRankIsNamedAtStart) { expect_ranks_name_victim(SIGKILL, Moment::start); }
TEST_P(Failures, ADeadRankIsNamedInACollective) { expect_ranks_name_victim(SIGKILL, Moment::collective); }
TEST_P(Failures, ADeadRankIsNamedInAReceive) { expect_ranks_name_victim(SIGKILL, Moment::receive); }
TEST_P(Failures, AFrozenRankIsNamedAtStart) { expect_ranks_name_victim(SIGSTOP, Moment::start); }
TEST_P(Failures, AFrozenRankIsNamedInACollective) { expect_ranks_name_victim(SIGSTOP, Moment::collective); }
TEST_P(Failures, AFrozenRankIsNamedInAReceive) { expect_ranks_name_victim(SIGSTOP, Moment::receive); }
TEST_P(Failures, TheLauncherNamesADeadRank) { expect_launcher_names_victim(SIGKILL, Moment::receive); }
TEST_P(Failures, TheLauncherNamesAFrozenRank) { expect_launcher_names_victim(SIGSTOP, Moment::collective); }

TEST_P(Failures, AWaitOutlastsTheTimeoutWhileARankComputesButADeadlockIsNamed) {
  on_ranks(ranks, [&](World& world) {
    Rig rig(GetParam(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(8, 1));
    world.barrier();
    world.set_timeout(Seconds(1));

    // Rank 0 waits for rank 1 in the store, and that for rank 2 in the transport.
    for (Stopwatch work; world.rank() == 2 && work.elapsed() < Seconds(1.6);) {
      rig.device().begin_range("a layer");
      rig.device().operators().zero(data);
      rig.device().end_range();
      rig.stream().synchronize();
      std::this_thread::sleep_for(Seconds(0.02));
    }
    if (world.rank() > 0) (world.rank() == 2 ? send(1, 8) : receive(2, 8))(rig, data);
    rig.stream().synchronize();
    world.barrier();
    EXPECT_EQ(rig.download<float>(data), std::vector<float>(8, world.rank() == 0 ? 1 : 0));

    receive((world.rank() + 1) % ranks, 8)(rig, data);
    std::string failure;
    try {
      rig.stream().synchronize();
    } catch (const CommError& error) {
      failure = error.what();
    }
    // The emulated NCCL looks for deadlocks itself, and may be the first to find this one.
    if (contains(failure, {"deadlock: rank", "waits in a transfer of 8"})) return;
    EXPECT_TRUE(contains(failure, {"waited 1 s for rank", "waiting in receive of 8"}));
  });
}

class Mismatches : public Failures {};

TEST_P(Mismatches, BothCallsAreShown) {
  const auto shorter = [](Rig& rig, Tensor data) { all_reduce(rig, data.slice({0, 6})); };
  const auto as_integers = [](Rig& rig, Tensor data) { all_reduce(rig, Tensor::vector(data.data, DType::i32, 6)); };
  const auto scatter = [](Rig& rig, Tensor data) { rig.everyone().reduce_scatter(rig.stream(), data); };
  const auto from_self = [](Rig& rig, Tensor data) {
    rig.everyone().broadcast(rig.stream(), data, rig.everyone().rank());
  };
  expect_mismatch(all_reduce, shorter,
                  {"'everyone'", "rank 0 is in all_reduce of 300000 fp32", "all_reduce of 6 fp32"});
  expect_mismatch(shorter, as_integers, {"all_reduce of 6 fp32", "all_reduce of 6 int32"});
  expect_mismatch(all_reduce, scatter, {"rank 0 is in all_reduce", "rank 1 is in reduce_scatter"});
  expect_mismatch(from_self, from_self, {"root 0", "root 1"});
  expect_mismatch(send(1, 200'000), receive(0, 9), {"send of 200000 fp32", "receive of 9 fp32"});
  expect_mismatch(send(1, 8), send(0, 8), {"rank 0 is in send", "rank 1 is in send"});
  expect_mismatch(receive(1, 8), shorter, {"rank 0 is in receive", "rank 1 is in all_reduce"});
}

TEST_P(Failures, ARankThatFinishesEarlyHangsNobody) {
  on_ranks(ranks, [&](World& world) {
    Rig rig(GetParam(), world);
    world.barrier();
    if (world.rank() == 2) return;
    const auto start = std::chrono::steady_clock::now();
    EXPECT_TRUE(fails(rig, all_reduce, {"rank 2"}));
    EXPECT_LT(std::chrono::steady_clock::now() - start, world.timeout());
  });
}

TEST_P(Failures, AnExceptionOnOneRankIsTheJobsOnlyMessage) {
  std::vector<std::string> log;
  const auto body = [&](World& world) {
    Rig rig(GetParam(), world);
    const Tensor data = rig.upload(DType::f32, std::vector<float>(300'000));
    world.barrier();
    // Rank 1 unwinds with one call in flight and one queued, while the others wait for it.
    if (world.rank() == 1) {
      for (int call = 0; call < 2; ++call) receive(0, 8)(rig, data);
      throw DataError("token 7 is past the vocabulary");
    }
    world.barrier();
    return 0;
  };
  EXPECT_EQ(run_local_ranks(ranks, body, [&](std::string_view line) { log.emplace_back(line); }), 2);
  EXPECT_EQ(log, std::vector<std::string>{"token 7 is past the vocabulary"});
}

std::vector<BackEnd> checking_back_ends() {
  std::vector<BackEnd> checking = back_ends();
  std::erase_if(checking, [](const BackEnd& back_end) { return !back_end.checks_calls; });
  return checking;
}

INSTANTIATE_TEST_SUITE_P(, Failures, testing::ValuesIn(back_ends()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Mismatches, testing::ValuesIn(checking_back_ends()), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Mismatches);

}  // namespace
}  // namespace braid::test
