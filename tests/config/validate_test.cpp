#include <cmath>
#include <sstream>

#include <braid/config/config.h>
#include <braid/core/error.h>
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace braid {
namespace {

Config least_config() {
  return {.data = {.train = {"synthetic"}, .seq_len = 8}, .train = {.steps = 1, .global_batch = 1}};
}

testing::AssertionResult refused(void (*change)(Config&), std::initializer_list<std::string_view> parts) {
  Config config = least_config();
  change(config);
  return test::throws<ConfigError>([&] { validate(config); }, parts);
}

TEST(Validate, NamesAMissingKey) {
  EXPECT_NO_THROW(validate(least_config()));
  EXPECT_TRUE(refused([](Config& c) { c.data.seq_len = 0; }, {"data.seq_len is missing"}));
  EXPECT_TRUE(refused([](Config& c) { c.train.steps = 0; }, {"train.steps is missing"}));
  EXPECT_TRUE(refused([](Config& c) { c.train.global_batch = 0; }, {"train.global_batch is missing"}));
}

TEST(Validate, ChecksValuesThatCodeSet) {
  EXPECT_TRUE(refused([](Config& c) { c.parallel.tensor = 0; }, {"parallel.tensor must be"}));
  EXPECT_TRUE(refused([](Config& c) { c.train.steps = -1; }, {"train.steps must be"}));
  EXPECT_TRUE(refused([](Config& c) { c.optimizer.lr = NAN; }, {"optimizer.lr must be"}));
  EXPECT_TRUE(refused([](Config& c) { c.optimizer.eps = 1e-60; }, {"optimizer.eps", "fp32 can tell from 0"}));
  EXPECT_TRUE(refused([](Config& c) { c.train.precision = DType::i32; }, {"train.precision must be fp32"}));
  EXPECT_TRUE(refused([](Config& c) { c.data.chat_template = ""; }, {"data.chat_template must be a path"}));
  EXPECT_TRUE(refused([](Config& c) { c.data.validation_fraction = 1; }, {"data.validation must be"}));
}

TEST(Validate, RefusesKeysThatContradictEachOther) {
  EXPECT_TRUE(refused([](Config& c) { c.model.init = InitKind::weights; }, {"model.init", "model.from"}));
  EXPECT_TRUE(refused([](Config& c) { c.optimizer = {.schedule = DecayKind::cosine, .min_lr = 1}; }, {"min_lr"}));
}

TEST(Validate, LoadedWeightsNeedARate) {
  EXPECT_TRUE(refused([](Config& c) { c.model.from = "/model"; }, {"optimizer.lr has no default"}));
  Config config = least_config();
  config.model = {.from = "/model", .init = InitKind::random};
  EXPECT_NO_THROW(validate(config));
  config.model.init.reset();
  config.optimizer.lr = 0;
  EXPECT_NO_THROW(validate(config));
}

TEST(ToYaml, LoadsBackExactly) {
  Config config = least_config();
  config.output = "/runs/a: #b \"c\" \\ caf\xC3\xA9 ";
  config.model = {.arch = "gpt2", .hidden = 64, .tie_embeddings = false, .norm_eps = 1e-12};
  config.data.train = {"/a, b/[0-9]*.txt", "/null", "/what?/{x}",
                       "/no\xC2\xA0"
                       "break"};
  config.data.validation_fraction = 1.0 / 3;
  config.train.seed = UINT64_MAX;
  config.optimizer = {.lr = 0.1 + 0.2, .betas = {std::nextafter(1.0, 0.0), 0}, .schedule = DecayKind::wsd};
  const test::TemporaryFolder folder;
  const Config loaded = load_config(folder.write("config.yaml", to_yaml(config)));
  EXPECT_EQ(to_yaml(loaded), to_yaml(config));
  EXPECT_EQ(loaded.output, config.output);
  EXPECT_EQ(loaded.model.norm_eps, config.model.norm_eps);
  EXPECT_EQ(loaded.model.tie_embeddings, false);
  EXPECT_EQ(loaded.data.train, config.data.train);
  EXPECT_EQ(loaded.data.validation_fraction, config.data.validation_fraction);
  EXPECT_EQ(loaded.train.seed, config.train.seed);
  EXPECT_EQ(loaded.optimizer.lr, config.optimizer.lr);
  EXPECT_EQ(loaded.optimizer.betas, config.optimizer.betas);
  EXPECT_EQ(loaded.optimizer.schedule, DecayKind::wsd);
}

TEST(ToYaml, LeavesOutWhatIsNotSet) {
  const std::string text = to_yaml(least_config());
  EXPECT_TRUE(text.starts_with("model:\n  init_std: 0.02\n  dropout: 0\ndata:\n  train: synthetic\n  seq_len: 8\n"))
      << text;
  EXPECT_TRUE(test::contains(text, {"  name: adamw\n  betas: [0.9, 0.95]\n  eps: 1.0e-08\n"}));
}

TEST(Manual, ListsExactlyTheKeys) {
  std::istringstream manual(test::read_file(test::source_path("docs/configuration.md")));
  std::vector<std::string> listed;
  for (std::string line; std::getline(manual, line) && line != "## Syntax";) {
    if (line.starts_with("| `")) listed.push_back(line.substr(3, line.find('`', 3) - 3));
  }
  const std::vector<std::string_view> keys = config_keys();
  EXPECT_EQ(listed, std::vector<std::string>(keys.begin(), keys.end()));
}

}  // namespace
}  // namespace braid
