#include "braid/doctor/collectives.h"

#include <numeric>

#include "braid/core/random.h"
#include "braid/doctor/measure.h"

namespace braid::doctor {
namespace {

Group everybody(const World& world) {
  Group group{"check", std::vector<int>(world.size())};
  std::iota(group.members.begin(), group.members.end(), 0);
  return group;
}

/// What each rank starts with.
class Contributions {
 public:
  // Past 256 ranks, only their random signs keep bf16's sums small enough.
  Contributions(int ranks, DType dtype)
      : ranks_(ranks), largest_(std::max(1, (dtype == DType::bf16 ? 1 << 8 : 1 << 24) / ranks)) {}

  double of(int64_t rank, int64_t index) const {
    return static_cast<double>(philox(0, index, rank)[0] % (2 * largest_ + 1) - largest_);
  }
  double sum(int64_t index) const {
    double total = 0;
    for (int rank = 0; rank < ranks_; ++rank) total += of(rank, index);
    return total;
  }

 private:
  int ranks_;
  int64_t largest_;
};

}  // namespace

std::string_view name_of(Collective collective) {
  constexpr std::array names{"all_reduce", "reduce_scatter", "all_gather", "broadcast", "exchange"};
  return names.at(static_cast<size_t>(collective));
}

Collectives::Collectives(Device& device, Transport& transport, const World& world)
    : Collectives(device, transport, everybody(world)) {}

Collectives::Collectives(Device& device, Transport& transport, const Group& group)
    : device_(device), communicator_(transport.connect(group)) {}

Collectives::Trial Collectives::prepare(Workbench& bench, Collective collective, DType dtype, int64_t part) {
  Communicator* const group = communicator_.get();
  Stream* const stream = &device_.compute();
  const int rank = group->rank();
  const int size = group->size();
  const Contributions values(size, dtype);
  const Tensor data = bench.put(dtype, 1, size * part, [&](int64_t i) { return values.of(rank, i); });
  const Tensor own = data.slice(Range{rank, rank + 1}.scaled(part));

  switch (collective) {
    case Collective::all_reduce:
      return {[=] { group->all_reduce(*stream, data); }, data, [=](int64_t i) { return values.sum(i); }};
    case Collective::reduce_scatter:
      return {[=] { group->reduce_scatter(*stream, data); }, own,
              [=](int64_t i) { return values.sum(rank * part + i); }};
    case Collective::all_gather:
      return {[=] { group->all_gather(*stream, data, own); }, data, [=](int64_t i) { return values.of(i / part, i); }};
    case Collective::broadcast:
      return {[=] { group->broadcast(*stream, data, size - 1); }, data,
              [=](int64_t i) { return values.of(size - 1, i); }};
    case Collective::exchange:
      break;
  }
  // Around a ring.
  const int previous = (rank + size - 1) % size;
  const Tensor received = bench.put(dtype, 1, data.count(), [](int64_t) { return 0; });
  const std::array transfers{Transfer{Transfer::Kind::send, (rank + 1) % size, data},
                             Transfer{Transfer::Kind::receive, previous, received}};
  return {[=] { group->exchange(*stream, transfers); }, received, [=](int64_t i) { return values.of(previous, i); }};
}

Deviation Collectives::check(Collective collective, DType dtype) {
  constexpr int64_t count = 4096;
  Workbench bench(device_);
  const Trial trial = prepare(bench, collective, dtype, (count / communicator_->size()) | 1);
  trial.call();
  std::vector<double> expected(trial.result.count());
  for (int64_t i = 0; i < trial.result.count(); ++i) expected[i] = trial.expected(i);
  return compare(bench.get(trial.result), expected, 0);
}

Speed Collectives::time(Collective collective, DType dtype) {
  const int64_t bytes = int64_t{device_.traits().host_addressable ? 8 : 64} << 20;
  const int64_t part = round_up(bytes / size_of(dtype) / communicator_->size(), Device::alignment);
  Workbench bench(device_, /*period=*/1 << 16);
  return rate(5, static_cast<double>(part * communicator_->size() * size_of(dtype)), Speed::Unit::bytes,
              prepare(bench, collective, dtype, part).call);
}

Speed Collectives::time_barrier() {
  return rate(20, 1, Speed::Unit::calls, [&] { communicator_->barrier(device_.compute()); });
}

// The count is fixed, since all ranks must make the same calls.
Speed Collectives::rate(int64_t count, double amount, Speed::Unit unit, const std::function<void()>& call) {
  call();
  communicator_->barrier(device_.compute());
  return {amount / seconds_each(device_, count, call), unit};
}

}  // namespace braid::doctor
