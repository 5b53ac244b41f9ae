// Tells in which direction a shape moves, with a Temporal Shift Module (Lin, Gan and Han, 2019). All other layers see
// one frame at a time, so with --no-shift the model can only guess.
//
//     build/examples/video [--no-shift]
//     braidrun --nproc-per-node 4 build/examples/video parallel.pipeline=2 parallel.zero=3

#include <algorithm>
#include <iostream>
#include <random>

#include <braid/braid.h>

namespace {

using namespace braid;

// A clip is a sample, and a frame is one of its tokens.
constexpr int frames = 4;
constexpr int side = 8;
constexpr int pixels = side * side;
constexpr int directions = 4;
constexpr int width = 64;

/// Random 3 x 3 shapes that move a pixel a frame over noise. They wrap at the edges, so no one frame gives a hint.
class Clips final : public Dataset {
 public:
  Clips(int first_seed, int count) : first_seed_(first_seed), count_(count) {}

  int64_t size() const override { return count_; }
  int64_t target_count(int64_t /*index*/) const override { return frames; }

  void read(int64_t index, const Sample& clip) const override {
    std::mt19937 random(first_seed_ + index);
    const auto direction = random() % directions;
    const auto shape = random() | 0b000'010'000;
    auto x = random() % side;
    auto y = random() % side;
    for (float& pixel : clip.features) pixel = std::uniform_real_distribution<float>(-0.1F, 0.1F)(random);
    for (int frame = 0; frame < frames; ++frame) {
      for (int cell = 0; cell < 9; ++cell) {
        if (shape >> cell & 1)
          clip.features[frame * pixels + (y + cell / 3) % side * side + (x + cell % 3) % side] += 1;
      }
      (direction < 2 ? x : y) += direction % 2 == 0 ? 1 : side - 1;
      clip.targets[frame] = static_cast<int32_t>(direction);
    }
  }

 private:
  int first_seed_;
  int count_;
};

/// Moves a quarter of each frame's channels one frame forward, and another quarter one frame back.
class TemporalShift final : public Layer {
 public:
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return width; }
  int64_t output_width() const override { return width; }

  Buffer forward(const Pass& pass, Buffer x, Saved& /*saved*/) override { return shift(pass, x, first_, second_); }
  Buffer backward(const Pass& pass, Buffer dy, Saved& /*saved*/) override { return shift(pass, dy, second_, first_); }

 private:
  Buffer shift(const Pass& pass, Tensor from, Range forward, Range back) const {
    Buffer to = pass.allocate(width);
    // With a row for each clip, one frame's channels in all clips are a slice of columns.
    const auto slice = [&](Tensor all, int frame, Range channels) {
      return all.reshape(pass.batch.sequences, frames * width).slice_columns(channels.shifted(frame * width));
    };
    Operators& operators = pass.operators();
    operators.zero(to);
    for (int frame = 1; frame < frames; ++frame) {
      operators.convert(slice(to, frame, forward), slice(from, frame - 1, forward), Write::assign);
      operators.convert(slice(to, frame - 1, back), slice(from, frame, back), Write::assign);
    }
    operators.convert(to.slice_columns(rest_), from.slice_columns(rest_), Write::assign);
    return to;
  }

  Range first_{0, width / 4};
  Range second_{width / 4, width / 2};
  Range rest_{width / 2, width};
};

Model make_video_model(const ModelRecipe& recipe, bool shifts) {
  Model model{.head = make_classifier(recipe, "direction", width, directions)};
  model.layers.push_back(make_dense(recipe, "pixels", pixels, width));
  for (const char* name : {"block.0", "block.1"}) {
    if (shifts) model.layers.push_back(std::make_unique<TemporalShift>());
    model.layers.push_back(make_feed_forward(recipe, name, width, 2 * width));
  }
  return model;
}

/// A clip's frames vote with their logits.
double accuracy(Engine& engine, const Clips& clips) {
  Batch batch{.targets = std::vector<int32_t>(clips.size() * frames),
              .features = std::vector<float>(clips.size() * frames * pixels)};
  for (int64_t i = 0; i < clips.size(); ++i) {
    clips.read(i, {.targets = std::span(batch.targets).subspan(i * frames, frames),
                   .features = std::span(batch.features).subspan(i * frames * pixels, size_t{frames} * pixels)});
  }
  const std::vector<float> logits = engine.forward(batch);  // [clips, frames, directions]
  double right = 0;
  for (int64_t i = 0; i < clips.size(); ++i) {
    std::array<float, directions> votes{};
    for (int j = 0; j < frames * directions; ++j) votes[j % directions] += logits[i * frames * directions + j];
    right += std::ranges::max_element(votes) - votes.begin() == batch.targets[i * frames] ? 1 : 0;
  }
  return right / static_cast<double>(clips.size());
}

}  // namespace

int main(int argc, char** argv) {
  const auto train = [&](World& world) {
    std::vector<std::string> overrides(argv + 1, argv + argc);
    const bool shifts = std::erase(overrides, "--no-shift") == 0;
    Config config{.data = {.seq_len = frames},
                  .train = {.steps = 200, .global_batch = 64, .micro_batch = 16, .reproducible = true},
                  .optimizer = {.lr = 0.01, .schedule = DecayKind::cosine, .warmup_steps = 20}};
    apply_overrides(config, overrides);

    constexpr int training_clips = 20'000;
    const Task task{.model = [=](const ModelRecipe& recipe) { return make_video_model(recipe, shifts); },
                    .train = std::make_shared<Clips>(0, training_clips),
                    .feature_width = pixels};
    Engine engine(config, task, world);
    engine.train();
    const double held_out = accuracy(engine, Clips(training_clips, 2000));
    if (world.rank() == 0) std::cout << "accuracy " << 100 * held_out << "% on held-out clips\n";
    return 0;
  };
  return run_as_rank(train, [](std::string_view error) { std::cerr << error << '\n'; });
}
