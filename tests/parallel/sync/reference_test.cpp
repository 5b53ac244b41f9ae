// Each algorithm against a short reference in fp64, step by step.

#include <numeric>

#include "tests/parallel/sync/bowl.h"
#include "tests/support/ranks.h"

namespace braid::test::bowl {
namespace {

constexpr int replicas = 3;
constexpr double rate = 0.1;
using Replicas = std::array<Vector, replicas>;

Replicas all_of(const Vector& values) { return {values, values, values}; }
Vector sum_of(const Replicas& all) { return all[0] + all[1] + all[2]; }

/// `advance` takes the weights, or their mean over the replicas, through one step.
void expect_steps(const std::string& settings, const std::function<void(Vector& weights, int64_t step)>& advance,
                  double tolerance = 1e-5) {
  on_ranks(replicas, [&](World& world) {
    Engine engine(config(replicas, settings), task(), world,
                  {.make_device = [&] { return late_devices(2)(world.rank()); }});
    Vector expected = weights_of(engine);
    for (int64_t step = 1; step <= 12; ++step) {
      engine.step();
      advance(expected, step);
      ASSERT_LT(std::abs(weights_of(engine) - expected).max(), tolerance) << "in step " << step;
    }
  });
}

struct Adam {
  Vector direction(const Vector& gradient, int64_t step) {
    first = 0.9 * first + 0.1 * gradient;
    second = 0.95 * second + 0.05 * gradient * gradient;
    return first / (1 - std::pow(0.9, step)) / (std::sqrt(second / (1 - std::pow(0.95, step))) + 1e-3);
  }
  Vector first = Vector(size);
  Vector second = Vector(size);
};
const std::string adam = " optimizer.name=adamw optimizer.eps=1e-3";

/// Takes each tensor's largest out of `kept`, and zeroes `velocity` there.
Vector take_largest(Vector& kept, Vector& velocity, double density) {
  Vector sent(size);
  for (const Range tensor : {matrix, vector}) {
    std::vector<size_t> order(tensor.size());
    std::iota(order.begin(), order.end(), tensor.begin);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return std::abs(kept[i]); });
    order.resize(static_cast<size_t>(std::ceil(density * static_cast<double>(tensor.size()))));
    for (const size_t i : order) {
      sent[i] = std::exchange(kept[i], 0);
      velocity[i] = 0;
    }
  }
  return sent;
}

TEST(Reference, Bf16) {
  // Each of three shares, and two partial sums, is off by at most 2^-9 of about 4, at a tenth a step.
  expect_steps(
      "sync.compression=bf16",
      [](Vector& weights, int64_t step) {
        const Vector start = weights;
        for (int i = 0; i < replicas; ++i) weights -= rate * share(start, step, i, replicas);
      },
      5e-3);
}

TEST(Reference, Int8WithErrorFeedback) {
  // The flat shard has the matrix, padding, and the vector from 640 on. Each replica sums one block of 256.
  const auto block_of = [](size_t i) { return std::min<size_t>(i / 256, 2); };
  const auto round_block = [&](Vector& kept, size_t block) {
    double largest = 0;
    for (size_t i = 0; i < size; ++i) largest = std::max(largest, block_of(i) == block ? std::abs(kept[i]) : 0);
    Vector sent(size);
    for (size_t i = 0; i < size; ++i)
      sent[i] = block_of(i) == block ? std::nearbyint(kept[i] * 127 / largest) * largest / 127 : 0;
    kept -= sent;
    return sent;
  };
  Replicas kept = all_of(Vector(size));
  int64_t flipped = 0;
  on_ranks(replicas, [&](World& world) {
    Engine engine(config(replicas, "sync.compression=int8"), task(), world,
                  {.make_device = [&] { return late_devices(2)(world.rank()); }});
    for (int64_t step = 1; step <= 8; ++step) {
      Vector expected = weights_of(engine);
      for (int i = 0; i < replicas; ++i) kept[i] += share(expected, step, i, replicas);
      for (size_t block = 0; block < replicas; ++block) {
        for (size_t i = 0; i < replicas; ++i) kept[block] += i == block ? Vector(size) : round_block(kept[i], block);
        expected -= rate * round_block(kept[block], block);
      }
      engine.step();
      for (const double error : Vector(weights_of(engine) - expected)) flipped += std::abs(error) > 1e-6;
    }
    EXPECT_LE(flipped, 8) << "of 4,856 values, only one that lies between two codes may take the other";
  });
}

TEST(Reference, TopKWithErrorFeedbackUnderAdamW) {
  Replicas kept = all_of(Vector(size));
  Adam optimizer;
  expect_steps("sync.compression=topk sync.density=0.125 optimizer.clip_norm=2" + adam,
               [&](Vector& weights, int64_t step) {
                 Vector gradient(size);
                 Vector unused(size);
                 for (int i = 0; i < replicas; ++i)
                   gradient += take_largest(kept[i] += share(weights, step, i, replicas), unused, 0.125);
                 weights -= rate * optimizer.direction(gradient * std::min(1.0, 2 / norm(gradient)), step);
               });
}

TEST(Reference, DeepGradientCompression) {
  Replicas kept = all_of(Vector(size));
  Replicas velocity = kept;
  const std::string settings =
      "sync.compression=topk sync.density=0.0078125 sync.warmup_steps=8 optimizer.momentum=0.9 optimizer.clip_norm=15";
  expect_steps(settings, [&](Vector& weights, int64_t step) {
    const double density = std::max(0.0078125, std::pow(0.25, (step + 1) / 2));
    Vector gradient(size);
    for (int i = 0; i < replicas; ++i) {
      const Vector own = share(weights, step, i, replicas);
      velocity[i] = 0.9 * velocity[i] + own * std::min(1.0, 15 / std::sqrt(replicas) / norm(own));
      gradient += take_largest(kept[i] += velocity[i], velocity[i], density);
    }
    weights -= rate * gradient;
  });
}

TEST(Reference, DelayedGradientAveraging) {
  // As published: w -= lr (g[n] - g[n - D] + mean g[n - D]). Local clipping makes each replica's path matter.
  std::optional<Replicas> own;
  std::vector<Replicas> gradients;
  expect_steps("sync.delay=3 optimizer.clip_norm=25", [&](Vector& mean, int64_t step) {
    if (!own) own = all_of(mean);
    Replicas& now = gradients.emplace_back(*own);
    for (int i = 0; i < replicas; ++i) {
      now[i] = share((*own)[i], step, i, replicas) * double{replicas};
      now[i] *= std::min(1.0, 25 / norm(now[i]));
      (*own)[i] -= rate * now[i];
      if (step > 3) (*own)[i] += rate * (gradients[step - 4][i] - sum_of(gradients[step - 4]) / double{replicas});
    }
    mean = sum_of(*own) / double{replicas};
  });
}

void expect_rounds(int64_t period, int64_t delay, double outer_rate, double momentum) {
  std::optional<Replicas> own;
  std::array<Adam, replicas> optimizers;
  std::map<int64_t, Replicas> rounds;  // their summed updates, by their last step
  Vector velocity(size);
  const std::string settings = "sync.period=" + std::to_string(period) + " sync.delay=" + std::to_string(delay) +
                               " sync.outer_lr=" + std::to_string(outer_rate) +
                               " sync.outer_momentum=" + std::to_string(momentum);
  expect_steps(
      settings + adam,
      [&](Vector& mean, int64_t step) {
        if (!own) own = all_of(mean);
        Replicas& round = rounds.try_emplace(round_up(step, period), all_of(Vector(size))).first->second;
        for (int i = 0; i < replicas; ++i) {
          const Vector update =
              rate * optimizers[i].direction(share((*own)[i], step, i, replicas) * double{replicas}, step);
          (*own)[i] -= update;
          round[i] += update;
        }
        if (const auto due = rounds.find(step - delay); due != rounds.end()) {
          const Vector average = sum_of(due->second) / double{replicas};
          velocity = momentum * velocity + average;
          for (int i = 0; i < replicas; ++i) (*own)[i] += due->second[i] - outer_rate * (average + momentum * velocity);
        }
        mean = sum_of(*own) / double{replicas};
      },
      1e-4);  // Adam divides the gradients' roundings by as little as its epsilon
}

TEST(Reference, LocalSteps) { expect_rounds(4, 0, 1, 0); }
TEST(Reference, DelayedRounds) { expect_rounds(2, 5, 1, 0); }
TEST(Reference, OuterNesterovStep) { expect_rounds(3, 0, 0.7, 0.9); }

TEST(Reference, LambWithNormsOfWholeTensorsUnderZero) {
  Adam optimizer;
  expect_steps("parallel.zero=3 optimizer.weight_decay=0.5" + adam + " optimizer.name=lamb",
               [&](Vector& weights, int64_t step) {
                 Vector gradient(size);
                 for (int i = 0; i < replicas; ++i) gradient += share(weights, step, i, replicas);
                 const Vector direction = optimizer.direction(gradient, step);
                 for (const Range tensor : {matrix, vector}) {
                   const std::slice part(tensor.begin, tensor.size(), 1);
                   const Vector own = weights[part];
                   const Vector move = Vector(direction[part]) + (tensor == matrix ? 0.5 : 0.0) * own;
                   weights[part] -= Vector(rate * norm(own) / norm(move) * move);
                 }
               });
}

}  // namespace
}  // namespace braid::test::bowl
