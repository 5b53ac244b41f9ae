#include "memory/offload/activation_store.h"

#include <utility>

namespace braid {

ActivationStore::ActivationStore(Device& device, Arena& arena, Storage* storage)
    : device_(device), arena_(arena), storage_(storage) {
  if (!storage_) return;
  inbound_ = &device.add_stream("fetch");
  outbound_ = &device.add_stream("store");
}

// The compute stream waits for every copy, and every copy for the compute stream. That also orders the copies into and
// out of one place in the storage.
OffloadedActivation ActivationStore::offload(const Buffer& values) {
  const auto free = free_offsets_.extract(values.bytes());
  const int64_t offset = free ? free.mapped() : std::exchange(offloaded_bytes_, offloaded_bytes_ + values.bytes());
  outbound_->wait(device_.compute().record());
  storage_->store(*outbound_, offset, values);
  return {values, outbound_->record(), offset};
}

void ActivationStore::release(OffloadedActivation& activation) {
  device_.compute().wait(std::exchange(activation.moved, nullptr));
  Buffer& values = activation.values;
  values = {Tensor::matrix(nullptr, values.dtype, values.rows, values.columns), nullptr};
}

void ActivationStore::fetch(OffloadedActivation& activation) {
  Buffer& values = activation.values;
  values = arena_.allocate(Category::activations, values.dtype, values.rows, values.columns);
  inbound_->wait(device_.compute().record());
  storage_->fetch(*inbound_, values, activation.offset);
  activation.moved = inbound_->record();
}

Buffer ActivationStore::take(OffloadedActivation activation) {
  device_.compute().wait(activation.moved);
  free_offsets_.emplace(activation.values.bytes(), activation.offset);
  return std::move(activation.values);
}

}  // namespace braid
