// The simulator's rules, on traces that are small enough to time by hand.

#include "tools/plan/simulator.h"

#include <cmath>

#include <braid/kernels/operators.h>
#include "comm/local.h"
#include "kernels/meta/device.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using Waiting = std::map<std::string, double>;

Tensor values(int64_t count, DType dtype = DType::f32) { return Tensor::vector(nullptr, dtype, count); }
Transfer send(int peer, int64_t count) { return {Transfer::Kind::send, peer, values(count)}; }
Transfer receive(int peer, int64_t count) { return {Transfer::Kind::receive, peer, values(count)}; }

/// A communicator and its stream, which unlike a Channel's waits for nothing unasked.
struct Line {
  void all_reduce(int64_t count) { communicator->all_reduce(stream, values(count)); }
  void exchange(const std::vector<Transfer>& transfers) { communicator->exchange(stream, transfers); }

  Stream& stream;
  std::unique_ptr<Communicator> communicator;
};

struct Rank {
  Line connect(const Group& group) { return {device->add_stream("stream"), transport->connect(group)}; }
  void compute(int64_t time) { device->operators().zero(values(time)); }
  void start(Stream& stream) { stream.wait(device->compute().record()); }
  void await(Stream& stream) { device->compute().wait(stream.record()); }

  int number;
  std::unique_ptr<Device> device;
  std::unique_ptr<Transport> transport;
};

double one_for_each_value(int /*rank*/, const meta::Record& record) { return static_cast<double>(record.bytes) / 4; }

StepTiming play(int ranks, const std::function<void(Rank&)>& program, const Costs& costs = one_for_each_value) {
  std::vector<meta::Trace> traces(ranks);
  for (int number = 0; number < ranks; ++number) {
    Rank rank{number, meta::make_device({}, &traces[number]), make_meta_transport(number)};
    program(rank);
  }
  return simulate(traces, costs);
}

/// The same on two ranks, which have two communicators.
StepTiming play_pair(const std::function<void(Rank&, Line&, Line&)>& program, const Costs& costs = one_for_each_value) {
  const auto connected = [&](Rank& rank) {
    Line a = rank.connect({"a", {0, 1}});
    Line b = rank.connect({"b", {0, 1}});
    program(rank, a, b);
  };
  return play(2, connected, costs);
}

TEST(Simulator, InterferenceSlowsTheOperatorsThatATransferOverlapsWith) {
  std::vector<meta::Trace> traces(2);
  for (int number = 0; number < 2; ++number) {
    Rank rank{number, meta::make_device({}, &traces[number]), make_meta_transport(number)};
    rank.connect({"a", {0, 1}}).all_reduce(10);
    rank.compute(20);
  }
  const StepTiming step = simulate(traces, one_for_each_value, [](int, const meta::Record&) { return 3; });
  EXPECT_EQ(step.time, 23);
  EXPECT_EQ(step.ranks[0].waiting, (Waiting{{"a", 3}}));
}

TEST(Simulator, ACollectiveStartsWithItsLastMemberAndOverlapsWithOperators) {
  const StepTiming step = play_pair([](Rank& rank, Line& a, Line&) {
    rank.compute(rank.number == 0 ? 1 : 5);
    rank.start(a.stream);
    a.all_reduce(10);
    rank.compute(7);
    rank.await(a.stream);
    rank.compute(2);
  });
  EXPECT_EQ(step.time, 5 + 10 + 2);
  EXPECT_EQ(step.ranks[0].computing, 10);
  EXPECT_EQ(step.ranks[0].idle, 7);
  EXPECT_EQ(step.ranks[0].waiting, (Waiting{{"a", 7}}));
  EXPECT_EQ(step.ranks[1].waiting, (Waiting{{"a", 3}}));
}

TEST(Simulator, ACollectiveTakesAsLongAsItsSlowestMember) {
  for (const int slow : {0, 1}) {
    const Costs costs = [&](int rank, const meta::Record&) { return rank == slow ? 9 : 2; };
    const StepTiming step = play_pair([](Rank& rank, Line& a, Line&) { a.all_reduce(1), rank.await(a.stream); }, costs);
    EXPECT_EQ(step.ranks[1 - slow].waiting, (Waiting{{"a", 9}}));
  }
}

TEST(Simulator, CallsOverlapOnlyOnDifferentStreams) {
  EXPECT_EQ(play_pair([](Rank&, Line& a, Line& b) { a.all_reduce(10), b.all_reduce(4); }).time, 10);
  EXPECT_EQ(play_pair([](Rank&, Line& a, Line&) { a.all_reduce(10), a.all_reduce(4); }).time, 14);
}

TEST(Simulator, ACallIsNotLaunchedBeforeAnEarlierOneOnAnotherCommunicator) {
  const StepTiming step = play_pair([](Rank& rank, Line& a, Line& b) {
    rank.compute(5);
    rank.start(a.stream);
    a.all_reduce(2);
    b.all_reduce(10);
  });
  EXPECT_EQ(step.time, 5 + 10);
}

TEST(Simulator, ASendWaitsForItsReceiveButHoldsUpNoOtherCommunicator) {
  const StepTiming step = play(3, [](Rank& rank) {
    if (rank.number == 1) rank.compute(20);
    if (rank.number != 2) {
      Line pipeline = rank.connect({"pipeline", {0, 1}});
      rank.start(pipeline.stream);
      pipeline.exchange({rank.number == 0 ? send(1, 3) : receive(0, 3)});
    }
    if (rank.number != 1) {
      Line tensor = rank.connect({"tensor", {0, 2}});
      tensor.all_reduce(4);
      rank.await(tensor.stream);
    }
  });
  EXPECT_EQ(step.time, 20 + 3);
  EXPECT_EQ(step.ranks[2].waiting, (Waiting{{"tensor", 4}}));
  EXPECT_EQ(step.ranks[2].idle, 23);
}

TEST(Simulator, AnExchangeEndsWithItsLastTransfer) {
  const StepTiming step = play(4, [](Rank& rank) {
    if (rank.number == 0) return;  // so that members' numbers differ from their ranks
    Line ring = rank.connect({"ring", {1, 2, 3}});
    const int own = ring.communicator->rank();
    const int previous = (own + 2) % 3;
    ring.exchange({send((own + 1) % 3, 10 + own), receive(previous, 10 + previous)});
    rank.await(ring.stream);
  });
  EXPECT_EQ(step.ranks[1].waiting, (Waiting{{"ring", 12}}));
  EXPECT_EQ(step.ranks[2].waiting, (Waiting{{"ring", 11}}));
  EXPECT_EQ(step.ranks[3].waiting, (Waiting{{"ring", 12}}));
}

TEST(Simulator, TransfersMatchFirstInFirstOut) {
  const StepTiming step = play_pair([](Rank& rank, Line& a, Line&) {
    if (rank.number == 1) return a.exchange({send(0, 2), send(0, 3), send(1, 1), receive(1, 1)});
    a.exchange({receive(1, 2)});
    a.exchange({receive(1, 3)});
  });
  EXPECT_EQ(step.time, 2 + 3);
}

TEST(Simulator, TheHostIssuesNothingWhileItSynchronises) {
  const StepTiming step = play(1, [](Rank& rank) {
    Stream& copies = rank.device->add_stream("copies");
    copies.download(nullptr, values(6));
    rank.compute(2);
    copies.synchronize();
    rank.compute(1);
  });
  EXPECT_EQ(step.time, 6 + 1);
  EXPECT_EQ(step.ranks[0].computing, 3);
  EXPECT_EQ(step.ranks[0].waiting, (Waiting{{"copies", 4}}));
}

testing::AssertionResult refused(const std::function<void(Rank&, Line&, Line&)>& program,
                                 std::initializer_list<std::string_view> parts) {
  return throws<Bug>([&] { play_pair(program); }, parts);
}

TEST(Simulator, TwoSendsThatComeBeforeTheirReceivesDeadlock) {
  const auto program = [](Rank& rank, Line& a, Line&) {
    a.exchange({send(1 - rank.number, 3)});
    a.exchange({receive(1 - rank.number, 3)});
  };
  EXPECT_TRUE(refused(program, {"deadlock", "rank 0, record 0: send of 3 fp32 to rank 1 in group 'a' [0, 1]",
                                "rank 1, record 0: send of 3 fp32 to rank 0"}));
}

TEST(Simulator, CommunicatorsInOppositeOrdersDeadlock) {
  const auto program = [](Rank& rank, Line& a, Line& b) {
    (rank.number == 0 ? a : b).all_reduce(1);
    (rank.number == 0 ? b : a).all_reduce(1);
  };
  EXPECT_TRUE(refused(program, {"deadlock", "rank 0, record 0: all_reduce of 1 fp32 in group 'a'",
                                "rank 1, record 0: all_reduce of 1 fp32 in group 'b'"}));
}

TEST(Simulator, ACycleOfThreeGroupsDeadlocksThoughEachPairAgrees) {
  const auto program = [](Rank& rank) {
    for (const int edge : {rank.number, (rank.number + 2) % 3})
      rank.connect({"edge " + std::to_string(edge), {edge, (edge + 1) % 3}}).all_reduce(1);
  };
  EXPECT_TRUE(throws<Bug>([&] { play(3, program); }, {"deadlock", "'edge 0'", "'edge 1'", "'edge 2'"}));
}

TEST(Simulator, ACallThatAMemberNeverMakesDeadlocks) {
  const auto program = [](Rank& rank, Line& a, Line&) {
    a.all_reduce(1);
    if (rank.number == 1) a.exchange({send(0, 2), receive(0, 3)});
  };
  EXPECT_TRUE(refused(program, {"rank 1, record 1: send of 2 fp32 to rank 0 with receive of 3 fp32 from rank 0"}));
}

TEST(Simulator, AMismatchShowsBothCalls) {
  const auto kind = [](Rank& rank, Line& a, Line&) {
    rank.number == 0 ? a.all_reduce(4) : a.communicator->reduce_scatter(a.stream, values(4));
  };
  const auto size = [](Rank& rank, Line& a, Line&) { a.all_reduce(4 + rank.number); };
  const auto type = [](Rank& rank, Line& a, Line&) {
    a.communicator->all_reduce(a.stream, values(4, rank.number == 0 ? DType::f32 : DType::i32));
  };
  const auto root = [](Rank& rank, Line& a, Line&) { a.communicator->broadcast(a.stream, values(4), rank.number); };
  const auto transfer = [](Rank& rank, Line& a, Line&) { a.exchange({rank.number == 0 ? send(1, 4) : receive(0, 5)}); };
  EXPECT_TRUE(refused(kind, {"do not match", "rank 0, record 0: all_reduce", "rank 1, record 0: reduce_scatter"}));
  EXPECT_TRUE(refused(size, {"do not match", "all_reduce of 4 fp32", "all_reduce of 5 fp32"}));
  EXPECT_TRUE(refused(type, {"do not match", "4 fp32", "4 int32"}));
  EXPECT_TRUE(refused(root, {"do not match", "from rank 0", "from rank 1"}));
  EXPECT_TRUE(refused(transfer, {"do not match", "send of 4 fp32 to rank 1", "receive of 5 fp32 from rank 0"}));
}

TEST(Simulator, ACostMustBeADuration) {
  for (const double cost : {-1.0, std::nan(""), HUGE_VAL}) {
    const Costs costs = [&](int, const meta::Record&) { return cost; };
    EXPECT_TRUE(
        throws<Bug>([&] { play(1, [](Rank& rank) { rank.compute(1); }, costs); }, {"rank 0's zero", "no duration"}));
  }
}

}  // namespace
}  // namespace braid::test
