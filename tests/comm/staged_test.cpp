// The staged transport, on the CPU device: running late, it catches a copy that is out of order.

#include "comm/staged/transport.h"
#include "kernels/cpu/device.h"
#include "tests/comm/rig.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

BackEnd staged_with(std::string name, const gpu::StagingOptions& options) {
  return {.name = std::move(name),
          .make_device = [](const World& world) { return cpu::make_device({.late_seed = world.rank()}); },
          .make_transport = [=](const World& world, Device& device) { return stage_over_ucx(device, world, options); }};
}

/// Lends out another device, and counts what is pinned through it.
class PinCounter final : public Device {
 public:
  explicit PinCounter(Device& device) : device_(device) {}

  int64_t pinned_bytes = 0;

  Memory allocate_pinned(int64_t bytes) override {
    pinned_bytes += bytes;
    return device_.allocate_pinned(bytes);
  }
  std::string description() const override { return device_.description(); }
  DeviceTraits traits() const override { return device_.traits(); }
  Memory allocate(int64_t bytes) override { return device_.allocate(bytes); }
  Stream& compute() override { return device_.compute(); }
  Stream& add_stream(std::string name) override { return device_.add_stream(std::move(name)); }
  Operators& operators() override { return device_.operators(); }

 private:
  Device& device_;
};

TEST(Staging, PinsAPieceForCollectivesAndNothingMoreAfterTheFirstStep) {
  on_ranks(2, [](World& world) {
    constexpr int64_t piece_bytes = 4096;
    const std::unique_ptr<Device> cpu = cpu::make_device({.late_seed = 1});
    PinCounter device(*cpu);
    const Memory memory = device.allocate(400'000);
    const Tensor data = Tensor::vector(memory.get(), DType::i32, 100'000);
    const auto transport = gpu::stage_over_ucx(device, world, {.reason = "of a test", .piece_bytes = piece_bytes});
    const auto pair = transport->connect({"pair", {0, 1}});
    EXPECT_TRUE(contains(transport->description(), {"UCX", "pinned memory, because of a test"}));

    pair->all_reduce(device.compute(), data);
    pair->reduce_scatter(device.compute(), data);
    EXPECT_EQ(device.pinned_bytes, piece_bytes);
    const Transfer transfer{world.rank() == 0 ? Transfer::Kind::send : Transfer::Kind::receive, 1 - world.rank(),
                            data.slice({0, 6400})};
    for (int step = 0; step < 3; ++step) {
      pair->exchange(device.compute(), {&transfer, 1});
      pair->all_reduce(device.compute(), data);
      EXPECT_EQ(device.pinned_bytes, piece_bytes + transfer.tensor.bytes());
    }
    EXPECT_EQ(transport->bytes_sent(), 0) << "a call has waited for its stream";
  });
}

TEST(Staging, ClosingFinishesTheQueuedCalls) {
  on_ranks(2, [](World& world) {
    Rig rig(staged_with("staged", {}), world);
    const Tensor data = rig.upload(DType::i32, std::vector{world.rank() + 1});
    gpu::stage_over_ucx(rig.device(), world, {})->connect({"pair", {0, 1}})->all_reduce(rig.stream(), data);
    EXPECT_EQ(rig.download<int32_t>(data), std::vector{3});
  });
}

}  // namespace

std::vector<BackEnd> back_ends() {
  BackEnd whole = staged_with("staged", {});
  whole.sizes = {2};
  BackEnd pieces = staged_with("staged_in_pieces", {.piece_bytes = 50'000});
  pieces.sizes = {1, 3};
  pieces.checks_calls = false;  // its errors give the sizes of pieces
  return {whole, pieces};
}

}  // namespace braid::test
