#include "memory/offload/depot.h"

#include <utility>

#include <braid/kernels/operators.h>

namespace braid {
namespace {

Range bytes_of(const Shard& shard, Range run) {
  return run.scaled(size_of(shard.values.dtype)).shifted(shard.offset.value_or(0));
}

}  // namespace

Depot::Depot(Device& device, Arena& arena, Storage* storage) : device_(device), arena_(arena), storage_(storage) {
  if (!storage_) return;
  inbound_ = &device.add_stream("fetch");
  outbound_ = &device.add_stream("store");
}

Shard Depot::allocate(Category category, DType dtype, int64_t count) {
  if (storage_) {
    const Buffer absent(Tensor::vector(nullptr, dtype, count), nullptr);
    return {absent, std::exchange(offloaded_bytes_, offloaded_bytes_ + absent.bytes())};
  }
  const Buffer values = arena_.allocate(category, dtype, 1, count);
  device_.operators().zero(values);
  return {values};
}

Loan Depot::borrow(const Shard& shard, Range run, Loan::Use use) {
  if (!shard.offset) return {shard.values.view(shard.values.slice(run))};

  const Range bytes = bytes_of(shard, run);
  Loan loan{.values = arena_.allocate(Category::buffers, shard.values.dtype, 1, run.size()),
            .destination = use == Loan::Use::read ? Range{} : bytes};
  if (use == Loan::Use::overwrite) return loan;
  inbound_->wait(device_.compute().record());
  for (const Loan& earlier : returning_) {
    if (!earlier.destination.intersect(bytes).empty()) inbound_->wait(earlier.arrived);
  }
  storage_->fetch(*inbound_, loan.values, bytes.begin);
  loan.arrived = inbound_->record();
  return loan;
}

Tensor Depot::await(Loan& loan) {
  if (loan.arrived) device_.compute().wait(std::exchange(loan.arrived, nullptr));
  return loan.values;
}

void Depot::give_back(Loan loan) {
  if (loan.destination.empty()) return;
  outbound_->wait(device_.compute().record());
  storage_->store(*outbound_, loan.destination.begin, loan.values);
  loan.arrived = outbound_->record();
  returning_.push_back(std::move(loan));
}

void Depot::await_returns() {
  if (!returning_.empty()) await(returning_.back());
  returning_.clear();
}

void Depot::read(const Shard& shard, Range run, std::byte* pinned) {
  if (shard.offset) {
    const Range bytes = bytes_of(shard, run);
    return storage_->read(bytes.begin, std::span(pinned, bytes.size()));
  }
  device_.compute().download(pinned, shard.values.slice(run));
}

void Depot::write(const Shard& shard, Range run, const std::byte* pinned) {
  if (shard.offset) {
    const Range bytes = bytes_of(shard, run);
    return storage_->write(bytes.begin, std::span(pinned, bytes.size()));
  }
  device_.compute().upload(shard.values.slice(run), pinned);
}

}  // namespace braid
