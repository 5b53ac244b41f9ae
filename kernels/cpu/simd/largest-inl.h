#if defined(BRAID_CPU_LARGEST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BRAID_CPU_LARGEST_INL_H
#undef BRAID_CPU_LARGEST_INL_H
#else
#define BRAID_CPU_LARGEST_INL_H
#endif

#include <algorithm>
#include <span>

#include "kernels/cpu/simd/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::HWY_NAMESPACE {

/// One worker's run of the values.
struct Chunk {
  Range run;
  Tally tally;
  int32_t histogram[Cut::most_bins];
};

/// Calls `body(index, magnitude)`, in order, for the magnitudes from `least` to `most`. Those are expected to be few.
template <class Body>
HWY_INLINE void for_magnitudes(const float* values, Range run, int32_t least, int32_t most, const Body& body) {
  for_steps(run, [&](Step at) {
    const auto found = magnitudes(at.read(values));
    const auto outside = hn::Or(found<hn::Set(Signed(), least), found> hn::Set(Signed(), most));
    uint64_t inside = 0;
    hn::StoreMaskBits(Signed(), hn::AndNot(outside, hn::FirstN(Signed(), at.count)),
                      reinterpret_cast<uint8_t*>(&inside));
    for (; inside != 0; inside &= inside - 1) {
      const int64_t index = at.index + std::countr_zero(inside);
      body(index, std::bit_cast<int32_t>(values[index]) & magnitude_mask);
    }
  });
}

inline void count_digits(Chunk& chunk, const float* values, Cut cut, int pass) {
  std::fill_n(chunk.histogram, Cut::bins(pass), 0);
  if (pass == 0) {  // in which every value counts
    for (const float value : std::span(values + chunk.run.begin, chunk.run.size())) {
      ++chunk.histogram[(std::bit_cast<int32_t>(value) & magnitude_mask) >> Cut::shift(0)];
    }
    return;
  }
  const int32_t most = cut.floor + ((Cut::bins(pass) << Cut::shift(pass)) - 1);
  for_magnitudes(values, chunk.run, cut.floor, most,
                 [&](int64_t, int32_t magnitude) { ++chunk.histogram[cut.digit(magnitude, pass)]; });
}

/// Finds the next digit from the chunks' histograms, and brings their tallies up to date.
inline Cut narrow(std::span<Chunk> chunks, Cut cut, int pass) {
  int32_t above = 0;
  for (int32_t digit = Cut::bins(pass) - 1;; --digit) {
    int32_t level = 0;
    for (Chunk& chunk : chunks) level += chunk.tally.level = chunk.histogram[digit];
    if (above + level >= cut.wanted) return cut.narrowed(pass, digit, above);
    above += level;
    for (Chunk& chunk : chunks) chunk.tally.above += chunk.tally.level;
  }
}

inline void take_largest(Workers& workers, Tensor entries, Tensor values, Tensor velocity, Tensor guard) {
  const auto wanted = static_cast<int32_t>(entries.count() / 2);
  if (wanted == 0) return;
  const auto put = [words = entries.row<int32_t>()](int64_t place, int64_t index, int32_t bits) {
    words[2 * place] = static_cast<int32_t>(index);
    words[2 * place + 1] = bits;
  };
  if (!std::isfinite(*guard.row<double>())) {
    for (int64_t index = 0; index < wanted; ++index) put(index, index, nan_bits);
    return;
  }

  constexpr int64_t least_chunk = 16384;
  const int64_t parts = std::clamp<int64_t>(values.count() / least_chunk, 1, workers.threads());
  const std::span chunks(workers.scratch<Chunk>(parts), parts);
  for (int64_t part = 0; part < parts; ++part) {
    chunks[part].run = split(values.count(), parts, part);
    chunks[part].tally = {};
  }
  const auto for_chunks = [&](const auto& body) {
    workers.share(parts, values.count() / parts, [&](Range mine, int) {
      for (Chunk& chunk : chunks.subspan(mine.begin, mine.size())) body(chunk);
    });
  };

  float* numbers = values.row<float>();
  Cut cut{.floor = 0, .wanted = wanted};
  for (int pass = 0; pass < Cut::passes; ++pass) {
    for_chunks([&](Chunk& chunk) { count_digits(chunk, numbers, cut, pass); });
    cut = narrow(chunks, cut, pass);
  }

  float* velocities = velocity.empty() ? nullptr : velocity.row<float>();
  for_chunks([&](const Chunk& chunk) {
    Tally before{};
    for (const Chunk* earlier = chunks.data(); earlier != &chunk; ++earlier) before = before + earlier->tally;
    for_magnitudes(numbers, chunk.run, cut.floor, magnitude_mask, [&](int64_t index, int32_t magnitude) {
      const int64_t place = before.taken(cut);
      if (!before.admit(magnitude, cut)) return;
      put(place, index, std::bit_cast<int32_t>(numbers[index]));
      numbers[index] = 0;
      if (velocities) velocities[index] = 0;
    });
  });
}

inline void add_entries(const Workers& workers, Tensor to, Tensor entries) {
  constexpr int64_t cost = 16;  // each entry has a cache line of its own
  share_with_denormals(workers, entries.count() / 2, cost, [&](Range mine) {
    for (int64_t place = mine.begin; place < mine.end; ++place) {
      const int32_t* entry = entries.row<int32_t>() + 2 * place;
      float& target = to.row<float>()[entry[0]];
      const float sum = target + std::bit_cast<float>(entry[1]);
      target = std::isnan(sum) ? std::bit_cast<float>(nan_bits) : sum;
    }
  });
}

}  // namespace braid::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
