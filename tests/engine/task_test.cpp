// A program's own model and data.

#include "tests/support/errors.h"
#include "tests/support/own_model.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

Outcome run_task(const Task& task, const std::string& settings, int64_t stop_after = -1) {
  return run(bare(settings), {.make_device = late_devices(1), .stop_after = stop_after, .task = task});
}

TEST(Task, EveryLayoutTrainsTheSameModel) {
  for (const Task& task : {classifier_task(), regression_task()}) {
    const Outcome alone = run_task(task, "");
    EXPECT_NE(alone.end, alone.start);
    for (const std::string& layout :
         {cube + "parallel.zero=3 parallel.schedule=zero_bubble",
          std::string("parallel.pipeline=5 train.recompute=full"),
          std::string("parallel.data=3 parallel.zero=2 parallel.offload=host train.micro_batch=2")}) {
      EXPECT_TRUE(matches(run_task(task, layout), alone)) << layout;
    }
  }
}

TEST(Task, TokenwiseLayersAllowSequenceParallelismAndOthersRefuseIt) {
  const std::string layout = "parallel.tensor=4 parallel.sequence=true";  // of 5 tokens, the last rank has none
  EXPECT_TRUE(matches(run_task(classifier_task(true), layout), run_task(classifier_task(true), "")));
  on_ranks(4, [&](World& world) {
    EXPECT_TRUE(throws<ConfigError>([&] { Engine(bare(layout), classifier_task(), world); },
                                    {"parallel.sequence", "module 2"}));
  });
}

TEST(Task, ResumesExactlyInAnotherLayoutAndNoticesChanges) {
  const TemporaryFolder folder;
  const std::string exact = "train.reproducible=true optimizer.name=adamw ";
  const std::string saved = exact + "output=" + (folder / "run").string();
  run_task(regression_task(), saved + " parallel.data=2 parallel.zero=3", 2);

  Task changed = regression_task();
  changed.train = noise_samples(true, 2);
  EXPECT_TRUE(throws<ConfigError>([&] { Engine(bare(saved), changed); }, {"the data has changed"}));
  changed = regression_task();
  changed.model = [](const ModelRecipe& recipe) {
    Model model = regression_task().model(recipe);
    model.layers.erase(model.layers.begin() + 1);
    return model;
  };
  EXPECT_TRUE(throws<ConfigError>([&] { Engine(bare(saved), changed); }, {"other tensors"}));
  EXPECT_TRUE(throws<DataError>([&] { export_model(folder / "run", folder / "model"); }, {"a program's own model"}));
  EXPECT_FALSE(std::filesystem::exists(folder / "model"));

  EXPECT_EQ(run_task(regression_task(), saved + " parallel.pipeline=2").end, run_task(regression_task(), exact).end);
}

TEST(Task, ALayerAddedToAStoredModelStartsAtRandomAndTheRestAsStored) {
  const Task task{.model = [](const ModelRecipe& recipe) {
    Model model = make_model(recipe);
    model.layers.push_back(make_feed_forward(recipe, "extra", recipe.shape.hidden, 5));
    return model;
  }};
  const Config config = fixture("llama/train.yaml", "train.steps=1 optimizer.warmup_steps=0 parallel.tensor=2");
  Weights start = run(config, {.task = task}).start;
  EXPECT_NE(start.at("extra.up.weight").front(), 0);
  std::erase_if(start, [](const auto& tensor) { return tensor.first.starts_with("extra."); });
  EXPECT_EQ(start, run(config).start);
}

/// Also reports its loss as a metric, once and twice over.
class Reporting final : public Head {
 public:
  explicit Reporting(std::unique_ptr<Head> head) : head_(std::move(head)) {}
  std::vector<Parameter*> parameters() override { return head_->parameters(); }
  int64_t cost() const override { return head_->cost(); }
  int64_t output_width() const override { return head_->output_width(); }
  Range own_columns() const override { return head_->own_columns(); }
  Buffer predict(const Pass& pass, Buffer input) override { return head_->predict(pass, input); }
  std::vector<std::string> metric_names() const override { return {"once", "twice"}; }

  Buffer loss(const Pass& pass, Buffer input, const LossRequest& request) override {
    for (const int64_t index : {0, 1, 1}) head_->loss(pass, input, {request.metrics.slice({index, index + 1}), false});
    return head_->loss(pass, input, request);
  }

 private:
  std::unique_ptr<Head> head_;
};

TEST(Task, AHeadsOwnMetricsAreMeansOverTheBatchInAnyLayout) {
  Task task = classifier_task();
  task.model = [plain = task.model](const ModelRecipe& recipe) {
    Model model = plain(recipe);
    model.head = std::make_unique<Reporting>(std::move(model.head));
    return model;
  };
  const TemporaryFolder folder;
  on_ranks(8, [&](World& world) {
    const StepMetrics metrics = Engine(bare(cube + "output=" + (folder / "run").string()), task, world).step();
    EXPECT_NEAR(metrics.head.at("once"), metrics.loss, 1e-9);
    EXPECT_NEAR(metrics.head.at("twice"), 2 * metrics.loss, 1e-9);
  });
  EXPECT_TRUE(contains(read_file(folder / "run/metrics.jsonl"), {R"("head":{"once":)"}));
  EXPECT_TRUE(throws<ConfigError>([&] { Engine(bare("sync.period=2"), task); }, {"own metrics"}));
}

TEST(Task, TakesAValidationFractionAndEpochs) {
  Task task = classifier_task();
  task.validation = nullptr;
  Engine engine(bare("data.validation=0.2 train.epochs=7"), task);
  EXPECT_EQ(engine.config().train.steps, 9);
  EXPECT_GT(engine.evaluate(), 0);
}

/// The task with its model changed.
template <class Change>
auto with_model(const Change& change, const std::string& settings = "") {
  return [=] {
    Task task = classifier_task();
    task.model = [=](const ModelRecipe& recipe) {
      Model model = classifier_task().model(recipe);
      change(model, recipe);
      return model;
    };
    Engine(bare(settings), task);
  };
}

class Misshapen final : public Layer {
 public:
  Misshapen(int64_t output, int64_t gradient, bool pops) : output_(output), gradient_(gradient), pops_(pops) {}
  std::vector<Parameter*> parameters() override { return {}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return 6; }
  Buffer forward(const Pass& pass, Buffer /*x*/, Saved& /*saved*/) override { return pass.allocate(output_); }
  Buffer backward(const Pass& pass, Buffer /*dy*/, Saved& saved) override {
    return pops_ ? saved.pop() : pass.allocate(gradient_);
  }

 private:
  int64_t output_;
  int64_t gradient_;
  bool pops_;
};

TEST(Task, AMalformedModelIsRefusedBeforeItComputes) {
  using Recipe = const ModelRecipe&;
  const auto misshapen = [](int64_t output, int64_t gradient, bool pops) {
    return with_model(
        [=](Model& model, Recipe) { model.layers[2] = std::make_unique<Misshapen>(output, gradient, pops); });
  };
  EXPECT_TRUE(throws<Bug>(misshapen(4, 6, false), {"forward() of module 2", "5 x 4", "5 x 6"}));
  EXPECT_TRUE(throws<Bug>(misshapen(6, 7, false), {"backward() of module 2", "5 x 7"}));
  EXPECT_TRUE(throws<Bug>(misshapen(6, 6, true), {"more than its forward pass saved"}));
  EXPECT_TRUE(throws<Bug>(with_model([](Model& model, Recipe) { model.head = nullptr; }), {"no head"}));
  EXPECT_TRUE(throws<Bug>(with_model([](Model& model, Recipe) { model.layers.clear(); }), {"no layers"}));
  EXPECT_TRUE(throws<Bug>(
      with_model([](Model& model, Recipe recipe) { model.layers[2] = make_feed_forward(recipe, "first", 6, 7); }),
      {"first.norm.weight is owned twice"}));
  EXPECT_TRUE(
      throws<ConfigError>(with_model([](Model&, Recipe recipe) { make_model(recipe); }), {"names no transformer"}));
  const auto as_it_is = [](Model&, Recipe) {};
  EXPECT_TRUE(throws<ConfigError>(with_model(as_it_is, "parallel.pipeline=6"), {"parallel.pipeline", "only 5"}));
  EXPECT_TRUE(throws<ConfigError>(with_model(as_it_is, "parallel.tensor=6"), {"parallel.tensor", "5 classes"}));
  EXPECT_TRUE(throws<ConfigError>(with_model(as_it_is, "data.train=synthetic"), {"data.train", "keep one"}));
}

class Spoilt final : public Dataset {
 public:
  explicit Spoilt(void (*spoil)(const Sample&)) : spoil_(spoil) {}
  int64_t size() const override { return 1; }
  int64_t target_count(int64_t /*index*/) const override { return 5; }
  void read(int64_t /*index*/, const Sample& sample) const override { spoil_(sample); }

 private:
  void (*spoil_)(const Sample&);
};

TEST(Task, ABadSampleIsNamed) {
  const auto step_on = [](void (*spoil)(const Sample&)) {
    return [=] {
      Task task = classifier_task();
      task.train = std::make_shared<Spoilt>(spoil);
      Engine(bare(), task).step();
    };
  };
  EXPECT_TRUE(throws<DataError>(step_on([](const Sample& s) { s.targets[3] = 5; }), {"token 3 of sample 0", "0 to 4"}));
  EXPECT_TRUE(
      throws<DataError>(step_on([](const Sample& s) { s.targets[3] = -1; }), {"4 unmasked", "target_count() is 5"}));
  EXPECT_TRUE(throws<DataError>(step_on([](const Sample& s) { s.positions[1] = 9; }), {"position 9"}));
}

TEST(Task, RanksWithDifferentModelsStopBeforeStepOne) {
  on_ranks(2, [](World& world) {
    const Task task = world.rank() == 0 ? classifier_task() : regression_task();
    EXPECT_TRUE(throws<ConfigError>([&] { Engine(bare(), task, world); }, {"rank 1 has `label_width: 2`"}));
  });
}

}  // namespace
}  // namespace braid::test
