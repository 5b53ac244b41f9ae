#include "memory/offload/shard_store.h"

#include <gtest/gtest.h>

#include <braid/kernels/operators.h>
#include "kernels/cpu/device.h"
#include "tests/support/files.h"

namespace braid::test {
namespace {

// The steps of a training run happen to await every write-back before they fetch the same run again.
TEST(ShardStore, FetchesWhatWasLastWrittenBackEvenIfThatIsStillOnItsWay) {
  constexpr int64_t count = 64;
  constexpr int64_t bytes = count * sizeof(float);
  const TemporaryFolder folder;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    const auto device = cpu::make_device({.late_seed = seed});
    Arena arena(*device, 16 * bytes);
    const auto storage =
        seed % 2 == 0 ? make_host_storage(*device, bytes) : make_disk_storage(*device, bytes, folder.path());
    ShardStore store(*device, arena, storage.get());
    const Shard shard = store.allocate(Category::optimizer, DType::f32, count);
    const Memory pinned = device->allocate_pinned(bytes);
    const std::span values(reinterpret_cast<float*>(pinned.get()), count);
    std::ranges::fill(values, 1);
    const Buffer ones = arena.allocate(Category::buffers, DType::f32, 1, count);
    device->compute().upload(ones, pinned.get());

    for (const Range run : {Range{0, 32}, {32, 64}, {16, 48}, {0, 64}}) {
      ShardHandle handle = store.fetch(shard, run, Access::modify);
      device->operators().convert(store.await(handle), ones.slice(run), Write::add);
      store.write_back(std::move(handle));
    }
    store.await_write_backs();
    device->compute().synchronize();

    store.read(shard, {0, count}, pinned.get());
    for (int64_t i = 0; i < count; ++i) ASSERT_EQ(values[i], 16 <= i && i < 48 ? 3 : 2) << i << ", seed " << seed;
  }
}

}  // namespace
}  // namespace braid::test
