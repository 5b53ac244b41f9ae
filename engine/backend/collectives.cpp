#include "engine/backend/collectives.h"

#include <numeric>

#include <braid/core/random.h>
#include "kernels/check/measure.h"

namespace braid::doctor {
namespace {

/// After this many, a rank's values repeat, so that even a large tensor is quickly filled and compared. It is a prime,
/// so that a piece in the wrong place is most unlikely to look right.
constexpr int64_t value_period = 4099;

/// What each rank starts with: one random table, which each reads from a place of its own.
class Contributions {
 public:
  Contributions(int ranks, DType dtype) : table_(value_period), sums_(value_period), shifts_(ranks) {
    // Past 256 ranks, only their random signs keep bf16's sums small enough.
    const int64_t largest = std::max(1, (dtype == DType::bf16 ? 1 << 8 : 1 << 24) / ranks);
    for (int64_t i = 0; i < value_period; ++i) {
      table_[i] = static_cast<double>(philox(0, i, 0)[0] % (2 * largest + 1) - largest);
    }
    for (int rank = 0; rank < ranks; ++rank) {
      shifts_[rank] = philox(0, rank, 1)[0] % value_period;
      for (int64_t i = 0; i < value_period; ++i) sums_[i] += of(rank, i);
    }
  }

  double of(int64_t rank, int64_t index) const { return table_[(index + shifts_[rank]) % value_period]; }
  double sum(int64_t index) const { return sums_[index % value_period]; }

 private:
  std::vector<double> table_;
  std::vector<double> sums_;
  std::vector<int64_t> shifts_;
};

/// Compares a piece at a time, which keeps a large tensor's copies on the host small.
Deviation compare_exactly(Workbench& bench, Tensor result, const Values& expected) {
  Deviation worst;
  std::vector<double> wanted;
  for (const Range piece : runs_of({0, result.count()}, 1 << 18)) {
    wanted.resize(piece.size());
    for (int64_t i = 0; i < piece.size(); ++i) wanted[i] = expected(piece.begin + i);
    const Deviation deviation = compare(bench.get(result.slice(piece)), wanted, 0);
    if (deviation.worse_than(worst)) worst = deviation;
  }
  return worst;
}

}  // namespace

Group everybody(const World& world, std::string name) {
  Group group{std::move(name), std::vector<int>(world.size())};
  std::iota(group.members.begin(), group.members.end(), 0);
  return group;
}

std::string_view name_of(Collective collective) {
  constexpr std::array names{"all_reduce", "reduce_scatter", "all_gather", "broadcast", "exchange"};
  return names.at(static_cast<size_t>(collective));
}

int64_t Collectives::timed_bytes() const { return int64_t{device_.traits().is_cpu ? 8 : 64} << 20; }

int64_t Collectives::aligned_part(int64_t bytes, DType dtype) const {
  return round_up(ceil_div(bytes / size_of(dtype), communicator_.size()), Device::alignment);
}

Collectives::Trial Collectives::prepare(Workbench& bench, Collective collective, DType dtype, int64_t part) {
  Communicator* const group = &communicator_;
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

Deviation Collectives::check_part(Collective collective, DType dtype, int64_t part) {
  Workbench bench(device_, value_period);
  const Trial trial = prepare(bench, collective, dtype, part);
  trial.call();
  return compare_exactly(bench, trial.result, trial.expected);
}

Deviation Collectives::check(Collective collective, DType dtype) {
  return check_part(collective, dtype, (4096 / communicator_.size()) | 1);
}

Deviation Collectives::check_all_sizes(Collective collective, DType dtype) {
  Deviation worst = check(collective, dtype);
  for (const int64_t bytes : {int64_t{1} << 20, timed_bytes()}) {
    const Deviation deviation = check_part(collective, dtype, aligned_part(bytes, dtype));
    if (deviation.worse_than(worst)) worst = deviation;
  }
  return worst;
}

Deviation Collectives::check_peers(const std::set<int>& peers) {
  if (peers.empty()) return {};
  constexpr int64_t count = 255;
  const std::vector<int> senders(peers.begin(), peers.end());
  const Contributions values(communicator_.size(), DType::f32);
  Workbench bench(device_);
  const Tensor sent = bench.put(DType::f32, 1, count, [&](int64_t i) { return values.of(communicator_.rank(), i); });
  const Tensor received = bench.put(DType::f32, 1, std::ssize(senders) * count, [](int64_t) { return 0; });
  std::vector<Transfer> transfers;
  for (int64_t i = 0; i < std::ssize(senders); ++i) {
    transfers.push_back({Transfer::Kind::send, senders[i], sent});
    transfers.push_back({Transfer::Kind::receive, senders[i], received.slice(Range{i, i + 1}.scaled(count))});
  }
  communicator_.exchange(device_.compute(), transfers);
  return compare_exactly(bench, received, [&](int64_t i) { return values.of(senders[i / count], i % count); });
}

Speed Collectives::time(Collective collective, DType dtype) {
  const int64_t part = aligned_part(timed_bytes(), dtype);
  Workbench bench(device_, value_period);
  return rate(5, static_cast<double>(part * communicator_.size() * size_of(dtype)), Speed::Unit::bytes,
              prepare(bench, collective, dtype, part).call);
}

Speed Collectives::time_barrier() {
  return rate(20, 1, Speed::Unit::calls, [&] { communicator_.barrier(device_.compute()); });
}

// The count is fixed, since all ranks must make the same calls.
Speed Collectives::rate(int64_t count, double amount, Speed::Unit unit, const std::function<void()>& call) {
  call();
  communicator_.barrier(device_.compute());
  return {amount / seconds_each(device_, count, call), unit};
}

}  // namespace braid::doctor
