#include <future>
#include <numeric>
#include <thread>

#include <braid/core/error.h>
#include <braid/kernels/operators.h>
#include "kernels/cpu/device.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

using namespace std::chrono_literals;

/// A host call that completes at once.
HostCall instant(std::function<void()> action) {
  return [action = std::move(action)](const Completion& complete) {
    action();
    complete(nullptr);
  };
}

/// On the eager device and on the late one.
class Streams : public testing::TestWithParam<bool> {
 protected:
  std::unique_ptr<Device> device =
      cpu::make_device({.late_seed = GetParam() ? std::optional<uint64_t>(1) : std::nullopt});
  Stream& compute = device->compute();
  Stream& side = device->add_stream("side");
};

INSTANTIATE_TEST_SUITE_P(, Streams, testing::Bool(), [](const auto& info) { return info.param ? "late" : "eager"; });

TEST_P(Streams, RunInOrder) {
  std::vector<int> order;
  std::vector<int> expected(5000);
  std::iota(expected.begin(), expected.end(), 0);
  for (const int index : expected) compute.call_host(instant([&, index] { order.push_back(index); }));
  EXPECT_EQ(order.empty(), GetParam());
  compute.synchronize();
  EXPECT_EQ(order, expected);
}

TEST_P(Streams, EventsOrderTwoStreams) {
  std::string order;
  for (int round = 0; round < 3; ++round) {
    side.call_host(instant([&] { order += 's'; }));
    compute.wait(side.record());
    compute.call_host(instant([&] { order += 'c'; }));
    side.wait(compute.record());
  }
  side.synchronize();
  EXPECT_EQ(order, "scscsc");
}

TEST_P(Streams, HostCallHoldsLaterWorkUntilAnotherThreadCompletesIt) {
  float received = 0;
  float copied = 0;
  std::jthread transfer;
  side.call_host([&](Completion complete) {
    transfer = std::jthread([&, complete = std::move(complete)] {
      std::this_thread::sleep_for(20ms);
      received = 42;
      complete(nullptr);
    });
  });
  compute.wait(side.record());
  compute.copy(Tensor::vector(&copied, DType::f32, 1), Tensor::vector(&received, DType::f32, 1));
  compute.synchronize();
  EXPECT_EQ(copied, 42);
}

TEST_P(Streams, OtherStreamsRunDuringAHostCall) {
  std::promise<void> computed;
  std::jthread transfer;
  side.call_host([&](Completion complete) {
    transfer = std::jthread([&, complete = std::move(complete)] {
      EXPECT_EQ(computed.get_future().wait_for(10s), std::future_status::ready);
      complete(nullptr);
    });
  });
  compute.call_host(instant([&] { computed.set_value(); }));
  side.synchronize();
}

TEST_P(Streams, SynchronizeThrowsTheFirstFailureAndNothingMoreRuns) {
  bool ran = false;
  side.call_host([](const Completion& complete) { complete(std::make_exception_ptr(CommError("rank 3 died"))); });
  compute.wait(side.record());
  compute.call_host(instant([&] { ran = true; }));
  EXPECT_TRUE(throws<CommError>([&] { compute.synchronize(); }, {"rank 3 died"}));
  side.call_host(instant([&] { ran = true; }));
  EXPECT_TRUE(throws<CommError>([&] { side.synchronize(); }, {"rank 3 died"}));
  EXPECT_FALSE(ran);
}

enum class Omit : std::uint8_t { nothing, wait_before_reading, wait_before_discarding };

/// The compute stream fills a buffer, a side stream reads it, and the compute stream discards it.
int wrong_results(Omit omit) {
  int wrong = 0;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    const auto device = cpu::make_device({.late_seed = seed});
    Stream& compute = device->compute();
    Stream& side = device->add_stream("side");
    const Memory memory = device->allocate(sizeof(float));
    const Tensor buffer = Tensor::vector(memory.get(), DType::f32, 1);
    float result = 1;

    device->operators().zero(buffer);
    if (omit != Omit::wait_before_reading) side.wait(compute.record());
    side.download(&result, buffer);
    if (omit != Omit::wait_before_discarding) compute.wait(side.record());
    device->discard(memory.get(), sizeof(float));
    compute.wait(side.record());
    compute.synchronize();
    wrong += result != 0;
  }
  return wrong;
}

TEST(LateMode, ShowsEachMissingWait) {
  EXPECT_EQ(wrong_results(Omit::nothing), 0);
  EXPECT_GT(wrong_results(Omit::wait_before_reading), 0);
  EXPECT_GT(wrong_results(Omit::wait_before_discarding), 0);
}

}  // namespace
}  // namespace braid::test
