#include "data/order.h"

#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include <braid/core/random.h>
#include "core/check.h"

namespace braid {

// A Feistel network permutes the numbers of 2 x half_bits bits. Applying it again until the result is below `size`
// (cycle walking) leaves a permutation of those alone.
int64_t permute(int64_t index, int64_t size, uint64_t key) {
  require(Range{0, size}.contains(index), "cannot permute index {} of {}", index, size);
  constexpr int rounds = 8;
  constexpr int least_half_bits = 3;  // narrower networks favour some orders
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  const int half_bits = std::max(least_half_bits, (bits + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t value = index;
  do {
    uint64_t left = value >> half_bits;
    uint64_t right = value & mask;
    for (int round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (philox(key, right, round)[0] & mask));
    }
    value = left << half_bits | right;
  } while (value >= static_cast<uint64_t>(size));
  return static_cast<int64_t>(value);
}

namespace {

struct Place {
  size_t part;
  int64_t sample;
};

class Reordered final : public Dataset {
 public:
  Reordered(DatasetList parts, std::function<Place(int64_t sample)> find)
      : parts_(std::move(parts)), find_(std::move(find)) {
    for (const auto& part : parts_) size_ += part->size();
  }

  int64_t size() const override { return size_; }
  void read(int64_t index, const Sample& sample) const override {
    const Place place = find_(index);
    parts_[place.part]->read(place.sample, sample);
  }
  int64_t target_count(int64_t sample) const override {
    const Place place = find_(sample);
    return parts_[place.part]->target_count(place.sample);
  }

 private:
  DatasetList parts_;
  std::function<Place(int64_t)> find_;
  int64_t size_ = 0;
};

// How many of the first `samples` go to a side with this share of them: the nearest whole number. It is exact, so it
// never grows by more than one a sample.
int64_t quota(int64_t samples, double share) {
  constexpr int bits = 62;
  const auto fraction = static_cast<__int128_t>(std::llround(std::ldexp(share, bits)));
  return static_cast<int64_t>((samples * fraction + (int64_t{1} << (bits - 1))) >> bits);
}

// The weight before each part, and then the total.
std::vector<double> running_sums(std::span<const double> weights) {
  std::vector<double> sums(weights.size() + 1);
  std::partial_sum(weights.begin(), weights.end(), sums.begin() + 1);
  return sums;
}

// Halves the parts again and again. A sample goes to the first half if that one's quota grows with it, so the quotas
// also tell how many went each way before it.
Place find_in_mixture(std::span<const double> sums, int64_t sample) {
  size_t first = 0;
  for (size_t end = sums.size() - 1; end - first > 1;) {
    const size_t middle = (first + end) / 2;
    const double share = (sums[middle] - sums[first]) / (sums[end] - sums[first]);
    const int64_t before = quota(sample, share);
    if (quota(sample + 1, share) > before) {
      end = middle;
      sample = before;
    } else {
      first = middle;
      sample -= before;
    }
  }
  return {first, sample};
}

// Goes down both halves of the same tree.
void share_out(std::span<const double> sums, int64_t samples, std::vector<int64_t>& counts) {
  if (sums.size() == 2) return counts.push_back(samples);
  const size_t middle = (sums.size() - 1) / 2;
  const int64_t first_half = quota(samples, (sums[middle] - sums.front()) / (sums.back() - sums.front()));
  share_out(sums.first(middle + 1), first_half, counts);
  share_out(sums.subspan(middle), samples - first_half, counts);
}

}  // namespace

std::unique_ptr<Dataset> repeat(std::shared_ptr<const Dataset> pass, std::optional<RandomSequence> shuffle,
                                int64_t start) {
  const int64_t size = pass->size();
  return std::make_unique<Reordered>(DatasetList{std::move(pass)}, [=](int64_t index) -> Place {
    const int64_t sample = start + index;
    if (!shuffle) return {0, sample % size};
    const auto words = shuffle->words(sample / size);
    return {0, permute(sample % size, size, uint64_t{words[0]} << 32 | words[1])};
  });
}

std::unique_ptr<Dataset> concatenate(DatasetList parts) {
  std::vector<int64_t> starts{0};
  for (size_t i = 0; i + 1 < parts.size(); ++i) starts.push_back(starts.back() + parts[i]->size());
  return std::make_unique<Reordered>(std::move(parts), [=](int64_t sample) -> Place {
    const size_t part = std::ranges::upper_bound(starts, sample) - starts.begin() - 1;
    return {part, sample - starts.at(part)};
  });
}

std::unique_ptr<Dataset> mix(DatasetList parts, std::span<const double> weights) {
  return std::make_unique<Reordered>(
      std::move(parts), [sums = running_sums(weights)](int64_t sample) { return find_in_mixture(sums, sample); });
}

std::vector<int64_t> count_turns(std::span<const double> weights, int64_t samples) {
  std::vector<int64_t> counts;
  if (!weights.empty()) share_out(running_sums(weights), samples, counts);
  return counts;
}

}  // namespace braid
