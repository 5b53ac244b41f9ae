#include <random>

#include <sys/socket.h>

#include "comm/store/store.h"
#include "tests/comm/processes.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

TEST(World, OfOneRankNeedsNoStore) {
  World world;
  EXPECT_EQ(world.size(), 1);
  EXPECT_EQ(world.store(), nullptr);
  EXPECT_EQ(world.all_gather("alone"), Texts{"alone"});
  EXPECT_THROW(world.set_timeout(Seconds(0)), ConfigError);
  EXPECT_TRUE(World(world).report_failure(Error("first")));
  EXPECT_FALSE(world.report_failure(Error("second")));
}

TEST(World, GathersAnyBytesRoundAfterRound) {
  on_ranks(3, [](World& world) {
    const auto value = [](int rank, int round) {
      return std::string(round == 0 ? 3'000'000 : round % 3 * rank, static_cast<char>(rank * round));
    };
    for (int round = 0; round < 100; ++round) {
      ASSERT_TRUE(world.all_gather(value(world.rank(), round)) ==
                  (Texts{value(0, round), value(1, round), value(2, round)}));
    }
    if (world.rank() == 1) return;
    EXPECT_EQ(world.all_gather("a pair", std::array{2, 0}, std::to_string(world.rank())), (Texts{"2", "0"}));
    EXPECT_THROW(world.all_gather("a pair", std::array{1}, ""), Bug);
  });
}

TEST(World, DifferentCallsAreBothShown) {
  on_ranks(2, [](World& world) {
    const auto call = [&] { world.rank() == 0 ? world.barrier() : void(world.all_gather("")); };
    EXPECT_TRUE(throws<CommError>(call, {"rank 0 is in World::barrier", "rank 1 is in World::all_gather"}));
  });
}

TEST(World, AFrozenRankIsNamedAtStart) {
  on_unsupervised_ranks(3, 1, [](World& world) {
    world.barrier();
    if (world.rank() == 1) raise(SIGSTOP);
    world.set_timeout(Seconds(0.7));
    EXPECT_TRUE(throws<CommError>([&] { world.barrier(); }, {"rank 1 is frozen"}));
  });
}

TEST(World, ARankThatNeverComesIsNamed) {
  const StoreServer server(Listener::local(), 2);
  World world(std::make_shared<Store>(server.address(), 0, 2));
  world.set_timeout(Seconds(0.1));
  EXPECT_TRUE(throws<CommError>([&] { world.barrier(); }, {"waited 0.1 s in World::barrier for rank 1"}));
}

TEST(World, OnlyTheFirstFailureIsToBePrintedAndItEndsAllWaits) {
  const StoreServer server(Listener::local(), 2);
  const World first(std::make_shared<Store>(server.address(), 0, 2));
  const World second(std::make_shared<Store>(server.address(), 1, 2));
  EXPECT_TRUE(second.report_failure(ConfigError("no such key")));
  EXPECT_TRUE(throws<CommError>([&] { first.barrier(); }, {"rank 1 failed: no such key"}));
  EXPECT_FALSE(first.report_failure(CommError("a consequence")));
  EXPECT_EQ(server.failure()->status, 2);
}

TEST(World, ASignOffTellsEachPeerItsOwnCount) {
  on_ranks(3, [](World& world) {
    world.barrier();  // it reaches only ranks that have joined
    if (world.rank() == 0) world.sign_off("data", {{1, 7}, {2, 9}});
    world.barrier();
    EXPECT_EQ(world.signed_off(0, "data").value_or(-1), (std::array{-1, 7, 9}[world.rank()]));
    EXPECT_FALSE(world.signed_off(0, "tensor"));
    EXPECT_FALSE(world.signed_off(1, "data"));
    world.store()->forget_sign_offs("data");
    EXPECT_FALSE(world.signed_off(0, "data"));
  });
}

TEST(World, ARankThatCannotEndHasTheLauncherEndTheJob) {
  const auto hang = [](World& world) {
    if (world.rank() == 1) world.end_job("the GPU is stuck");
    return static_cast<int>(sleep(60));
  };
  std::string log;
  EXPECT_EQ(run_local_ranks(2, hang, [&](std::string_view line) { log += line; }), 1);
  EXPECT_EQ(log, "the GPU is stuck");
}

TEST(Store, OutlivesStrayClientsAndAdmitsOnlyItsJob) {
  const StoreServer server(Listener::local(), 2);
  std::mt19937 random(1);
  Texts garbage{"", "GET / HTTP/1.1\r\n\r\n", std::string(64, '\0'), std::string(64, '\xff')};
  for (char length = 1; length < 60; ++length) {  // a plausible length, and then noise
    std::string& bytes = garbage.emplace_back(std::string(1, length) + std::string(7, '\0'));
    for (int index = 0; index < 50; ++index) bytes += static_cast<char>(random() % 4 == 0 ? random() : 0);
  }
  std::vector<Descriptor> strays;
  for (const std::string& bytes : garbage) {
    strays.push_back(connect_to(server.address(), Seconds(20)));
    ASSERT_EQ(send(strays.back().get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }
  StoreAddress stale = server.address();
  stale.job = "an earlier job";
  EXPECT_TRUE(throws<CommError>([&] { Store(stale, 0, 2); }, {"another job"}));
  EXPECT_TRUE(throws<CommError>([&] { Store(server.address(), 0, 3); }, {"rank 0 of 3"}));

  const auto gather = [&](int rank) {
    const World world(std::make_shared<Store>(StoreAddress::parse(server.address().text()), rank, 2));
    EXPECT_EQ(world.all_gather(std::to_string(rank)), (Texts{"0", "1"}));
  };
  const std::jthread other(gather, 1);
  gather(0);
}

TEST(Store, ItsLossEndsAWait) {
  std::optional<StoreServer> server(std::in_place, Listener::local(), 2);
  const World world(std::make_shared<Store>(server->address(), 0, 2));
  server.reset();
  EXPECT_TRUE(throws<CommError>([&] { world.barrier(); }, {"lost the job's store"}));
}

}  // namespace
}  // namespace braid::test
