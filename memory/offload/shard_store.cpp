#include "memory/offload/shard_store.h"

#include <utility>

#include <braid/kernels/operators.h>

namespace braid {
namespace {

Range bytes_of(const Shard& shard, Range run) {
  return run.scaled(size_of(shard.values.dtype)).shifted(shard.offset.value_or(0));
}

}  // namespace

ShardStore::ShardStore(Device& device, Arena& arena, Storage* storage)
    : device_(device), arena_(arena), storage_(storage) {
  if (!storage_) return;
  inbound_ = &device.add_stream("fetch");
  outbound_ = &device.add_stream("store");
}

Shard ShardStore::allocate(Category category, DType dtype, int64_t count) {
  if (storage_) {
    const Buffer absent(Tensor::vector(nullptr, dtype, count), nullptr);
    return {absent, std::exchange(offloaded_bytes_, offloaded_bytes_ + absent.bytes())};
  }
  const Buffer values = arena_.allocate(category, dtype, 1, count);
  device_.operators().zero(values);
  return {values};
}

ShardHandle ShardStore::fetch(const Shard& shard, Range run, Access use) {
  if (!shard.offset) return {shard.values.view(shard.values.slice(run))};

  const Range bytes = bytes_of(shard, run);
  ShardHandle handle{.values = arena_.allocate(Category::buffers, shard.values.dtype, 1, run.size()),
                     .destination = use == Access::read ? Range{} : bytes};
  if (use == Access::overwrite) return handle;
  inbound_->wait(device_.compute().record());
  for (const ShardHandle& earlier : writing_back_) {
    if (!earlier.destination.intersect(bytes).empty()) inbound_->wait(earlier.arrived);
  }
  storage_->fetch(*inbound_, handle.values, bytes.begin);
  handle.arrived = inbound_->record();
  return handle;
}

Tensor ShardStore::await(ShardHandle& handle) {
  if (handle.arrived) device_.compute().wait(std::exchange(handle.arrived, nullptr));
  return handle.values;
}

void ShardStore::write_back(ShardHandle handle) {
  if (handle.destination.empty()) return;
  outbound_->wait(device_.compute().record());
  storage_->store(*outbound_, handle.destination.begin, handle.values);
  handle.arrived = outbound_->record();
  writing_back_.push_back(std::move(handle));
}

void ShardStore::await_write_backs() {
  if (!writing_back_.empty()) await(writing_back_.back());
  writing_back_.clear();
}

void ShardStore::with_shard(const Shard& shard, Access use, const std::function<void(Tensor)>& work) {
  ShardHandle handle = fetch(shard, {0, shard.values.count()}, use);
  work(await(handle));
  write_back(std::move(handle));
  await_write_backs();
}

void ShardStore::read(const Shard& shard, Range run, std::byte* pinned) {
  if (shard.offset) {
    const Range bytes = bytes_of(shard, run);
    return storage_->read(bytes.begin, std::span(pinned, bytes.size()));
  }
  device_.compute().download(pinned, shard.values.slice(run));
}

void ShardStore::write(const Shard& shard, Range run, const std::byte* pinned) {
  if (shard.offset) {
    const Range bytes = bytes_of(shard, run);
    return storage_->write(bytes.begin, std::span(pinned, bytes.size()));
  }
  device_.compute().upload(shard.values.slice(run), pinned);
}

}  // namespace braid
