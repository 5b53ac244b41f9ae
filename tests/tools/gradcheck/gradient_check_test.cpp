#include <braid/embed/gradient_check.h>

#include <cmath>

#include <braid/models/layers.h>
#include "tests/support/errors.h"

namespace braid::test {
namespace {

constexpr int64_t check_width = 6;

testing::AssertionResult passes(const GradientCheck& check) {
  if (check.passed() && check.derivatives > 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << check;
}

testing::AssertionResult blames(const GradientCheck& check, std::string_view tensor, std::string_view words) {
  for (const GradientCheck::Fault& fault : check.faults) {
    if (fault.tensor == tensor && contains(fault.problem, {words})) return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << check;
}

class BuiltInLayers : public testing::TestWithParam<std::string> {};

TEST_P(BuiltInLayers, Pass) {
  const bool gpt2 = GetParam() == "gpt2";
  // The tensor ranks share a KV head.
  GradientCheckOptions options{.ids = 11,
                               .shape = {.arch = GetParam(),
                                         .hidden = 12,
                                         .layers = 1,
                                         .heads = 3,
                                         .kv_heads = gpt2 ? 3 : 1,
                                         .head_size = 4,
                                         .ffn = 7,
                                         .vocab = 11,
                                         .positions = 5,
                                         .tie_embeddings = gpt2},
                               .dropout_rate = gpt2 ? 0.25F : 0};
  for (const int layer : {0, 1}) {
    EXPECT_TRUE(passes(check_gradients(
        [&](const ModelRecipe& recipe) { return std::move(make_model(recipe).layers[layer]); }, options)));
    options.input_width = 12;
  }
  EXPECT_TRUE(passes(check_gradients([](const ModelRecipe& recipe) { return make_model(recipe).head; }, options)));
}

INSTANTIATE_TEST_SUITE_P(Families, BuiltInLayers, testing::Values("llama", "gpt2", "qwen2", "qwen3"));

TEST(GradientChecks, TheLayersForOwnModelsPass) {
  for (const uint64_t seed : {0, 1, 2}) {
    const GradientCheckOptions options{.input_width = check_width, .dropout_rate = 0.1F, .seed = seed};
    EXPECT_TRUE(passes(check_gradients([](const auto& r) { return make_dense(r, "d", check_width, 4); }, options)));
    // With one channel it refuses to be split.
    EXPECT_TRUE(passes(check_gradients(
        [&](const auto& r) { return make_feed_forward(r, "f", check_width, 1 + 4 * int64_t(seed)); }, options)));
    EXPECT_TRUE(
        passes(check_gradients([](const auto& r) { return make_classifier(r, "c", check_width, 3); }, options)));
  }
}

enum class Slip : std::uint8_t {
  none,
  input_gradient,
  one_weight,
  always_assigns,
  always_adds,
  outside_weight_gradient,
  captures_view,
  changes_deferred,
  changes_input,
  changes_gradient,
  changes_weights,
  keeps_state,
  reads_weights,
  saves_weights,
  mixes_rows,
  replicated,
  owned_twice,
  wrong_shape,
  wrong_result,
  computes_on_host,
  forgets_recomputation,
  ignores_mask,
  ignores_scale,
  scales_loss,
  assigns_total,
  always_writes
};

Parameter square_weight(const ModelRecipe& recipe, Slip slip) {
  const GlobalTensor tensor = recipe.matrix("w", check_width, check_width);
  if (slip == Slip::owned_twice) return Parameter(Piece{tensor, whole(tensor)});
  return Parameter(slip == Slip::replicated ? recipe.split.replicated(tensor) : recipe.split.tokenwise(tensor));
}

/// to = factor from, where `gate` is positive.
void gate(const Pass& pass, Tensor to, Tensor from, Tensor gate, double factor = 1) {
  const Kernel kernel{"gate", [](const KernelArguments& given) {
                        const auto at = [&](int tensor, int64_t i) -> float& {
                          return given.tensors[tensor].row<float>()[i];
                        };
                        for (int64_t i = 0; i < given.tensors[0].count(); ++i)
                          at(0, i) = at(2, i) > 0 ? float(given.numbers[0]) * at(1, i) : 0;
                      }};
  pass.operators().run(kernel, {{to, from, gate}, {factor}});
}

/// relu(x wᵀ), whose kinks must raise no alarm.
class Rectified final : public Layer {
 public:
  Rectified(const ModelRecipe& recipe, Slip slip) : slip_(slip), weight_(square_weight(recipe, slip)) {}

  std::vector<Parameter*> parameters() override { return {&weight_}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return check_width; }
  bool allows_split_tokens() const override { return true; }
  bool backward_reads_weights() const override { return !is(Slip::reads_weights) && !is(Slip::saves_weights); }

  Buffer forward(const Pass& pass, Buffer x, Saved& saved) override {
    const Buffer y = pass.allocate(check_width + is(Slip::wrong_shape));
    pass.operators().linear(y, x, weight_.value(), {}, {});
    gate(pass, y, y, y);
    if (is(Slip::mixes_rows)) pass.operators().zero(y.slice_rows({0, 1}));
    if (is(Slip::changes_input)) gate(pass, x, x, x);
    if (is(Slip::changes_weights)) pass.operators().zero(weight_.value().slice({0, 1}));
    if (is(Slip::keeps_state)) last_ = x;
    saved.push({weight_.value(), nullptr});
    saved.push(is(Slip::forgets_recomputation) ? pass.unless_recomputed(x) : x);
    saved.push(y);
    if (is(Slip::computes_on_host)) {
      Buffer copy = pass.allocate(check_width);
      std::copy_n(y.row<float>(), y.count(), copy.row<float>());
      return copy;
    }
    return is(Slip::wrong_result) ? y.view(y.slice_rows({0, 1})) : y;
  }

  Buffer backward(const Pass& pass, Buffer dy, Saved& saved) override {
    const Buffer dz = is(Slip::changes_gradient) ? dy : pass.allocate(check_width);
    gate(pass, dz, dy, saved.pop());
    Buffer x = saved.pop();
    if (is(Slip::keeps_state)) x = last_;
    const Buffer dx = pass.allocate(check_width);
    pass.operators().linear_input_gradient(dx, dz, is(Slip::saves_weights) ? Tensor(saved.pop()) : weight_.value());
    if (is(Slip::input_gradient)) gate(pass, dx.slice({0, 45}), dx, x, 1.05);

    const auto work = [this, x, dz = is(Slip::captures_view) ? Buffer(dz, nullptr) : dz](Operators& operators) {
      auto [dweight, write] = weight_.gradient();
      if (is(Slip::always_assigns)) write = Write::assign;
      if (is(Slip::always_adds)) write = Write::add;
      operators.linear_weight_gradient(dweight, dz, x, write);
      if (is(Slip::one_weight)) operators.zero(dweight.slice({0, 1}));
    };
    is(Slip::outside_weight_gradient) ? work(pass.operators()) : pass.weight_gradient(work);
    if (is(Slip::changes_deferred)) pass.operators().zero(dz);
    return dx;
  }

 private:
  bool is(Slip slip) const { return slip_ == slip; }

  Slip slip_;
  Parameter weight_;
  Buffer last_;
};

/// Half the squared distance of x wᵀ from the labels.
class SquaredError final : public Head {
 public:
  SquaredError(const ModelRecipe& recipe, Slip slip) : slip_(slip), weight_(square_weight(recipe, slip)) {}

  std::vector<Parameter*> parameters() override { return {&weight_}; }
  int64_t cost() const override { return 1; }
  int64_t output_width() const override { return check_width; }
  bool allows_split_tokens() const override { return slip_ == Slip::mixes_rows; }

  Buffer predict(const Pass& pass, Buffer x) override {
    Buffer y = pass.allocate(check_width);
    pass.operators().linear(y, x, weight_.value(), {}, {});
    return y;
  }

  Buffer loss(const Pass& pass, Buffer x, const LossRequest& request) override {
    const Buffer y = predict(pass, x);
    if (slip_ == Slip::assigns_total) pass.operators().zero(request.total);
    pass.operators().run({"squared_error", compute},
                         {{y, pass.batch.labels, pass.batch.targets, request.total},
                          {slip_ == Slip::ignores_scale ? 1 : request.scale,
                           slip_ == Slip::scales_loss ? request.scale : 1, double(slip_ == Slip::ignores_mask)}});
    if (!request.gradients && slip_ != Slip::always_writes) return {};
    Buffer dx = pass.allocate(check_width);
    pass.operators().linear_input_gradient(dx, y, weight_.value());
    const auto [dweight, write] = weight_.gradient();
    pass.operators().linear_weight_gradient(dweight, y, x, slip_ == Slip::always_assigns ? Write::assign : write);
    return dx;
  }

 private:
  static void compute(const KernelArguments& given) {
    const Tensor& y = given.tensors[0];
    for (int64_t i = 0; i < y.count(); ++i) {
      const bool counts = given.numbers[2] > 0 || given.tensors[2].row<int32_t>()[i / y.columns] >= 0;
      const double error = counts ? y.row<float>()[i] - given.tensors[1].row<float>()[i] : 0;
      *given.tensors[3].row<double>() += given.numbers[1] * error * error / 2;
      y.row<float>()[i] = static_cast<float>(given.numbers[0] * error);
    }
  }

  Slip slip_;
  Parameter weight_;
};

template <class Subject>
GradientCheck check_with(Slip slip, uint64_t seed = 0) {
  return check_gradients([=](const ModelRecipe& recipe) { return std::make_unique<Subject>(recipe, slip); },
                         {.input_width = check_width, .label_width = check_width, .seed = seed});
}

TEST(GradientChecks, RightLayersAndHeadsPassAtAnySeed) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    EXPECT_TRUE(passes(check_with<Rectified>(Slip::none, seed))) << seed;
    EXPECT_TRUE(passes(check_with<SquaredError>(Slip::none, seed))) << seed;
  }
  EXPECT_TRUE(contains(to_string(check_with<Rectified>(Slip::none)), {"are right: 126 derivatives"}));
}

TEST(GradientChecks, EachFaultOfALayerIsNamed) {
  using enum Slip;
  for (const auto& [slip, tensor, words] : std::vector<std::tuple<Slip, const char*, const char*>>{
           {input_gradient, "input", "finite differences"},
           {one_weight, "w", "finite differences"},
           {always_assigns, "w", "Write::add"},
           {always_adds, "w", "Write::assign"},
           {outside_weight_gradient, "w", "only within Pass::weight_gradient()"},
           {captures_view, "w", "deferred"},
           {changes_deferred, "w", "deferred"},
           {changes_input, "input", "forward() changes"},
           {changes_gradient, "output", "backward() changes the gradient"},
           {changes_weights, "w", "forward() changes"},
           {keeps_state, "w", "Keep no state"},
           {reads_weights, "w", "backward_reads_weights()"},
           {saves_weights, "input", "backward_reads_weights()"},
           {forgets_recomputation, "", "selective"},
           {mixes_rows, "output", "allows_split_tokens()"},
           {replicated, "w", "allows_split_tokens()"},
           {owned_twice, "w", "on two tensor ranks"},
           {wrong_shape, "", "linear(): y is 15 x 7 fp32, but must be 15 x 6"},
           {wrong_result, "output", "forward() returned 1 x 6"},
           {computes_on_host, "output", "only in operators and kernels"}}) {
    EXPECT_TRUE(blames(check_with<Rectified>(slip), tensor, words)) << "slip " << int(slip);
  }
}

TEST(GradientChecks, EachFaultOfAHeadIsNamed) {
  using enum Slip;
  for (const auto& [slip, tensor, words] :
       std::vector<std::tuple<Slip, const char*, const char*>>{{ignores_mask, "loss", "masked"},
                                                               {ignores_scale, "input", "LossRequest::scale"},
                                                               {scales_loss, "loss", "LossRequest::scale"},
                                                               {assigns_total, "loss", "LossRequest::total"},
                                                               {always_assigns, "w", "Write::add"},
                                                               {always_writes, "w", "outside a backward pass"},
                                                               {mixes_rows, "predictions", "allows_split_tokens()"}}) {
    EXPECT_TRUE(blames(check_with<SquaredError>(slip), tensor, words)) << "slip " << int(slip);
  }
}

}  // namespace
}  // namespace braid::test
