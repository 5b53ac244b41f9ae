// Adds a layer of one's own after each block of a configuration's transformer. It gets every layout for nothing:
//
//     braidrun --nproc-per-node 8 build/examples/custom_layer configs/quickstart.yaml output=runs/adapters

#include <iostream>

#include <braid/braid.h>

namespace {

using namespace braid;

/// x + up(gelu(down(x))), through a few channels (Houlsby et al., 2019).
class Adapter final : public Layer {
 public:
  Adapter(const ModelRecipe& recipe, const std::string& name, int64_t width, int64_t channels)
      : down_(recipe.split.tokenwise(recipe.matrix(name + ".down.weight", channels, width))),
        up_(recipe.split.tokenwise(recipe.matrix(name + ".up.weight", width, channels))) {}

  std::vector<Parameter*> parameters() override { return {&down_, &up_}; }
  int64_t cost() const override { return 2 * (down_.count() + up_.count()); }
  int64_t output_width() const override { return up_.rows(); }
  bool allows_split_tokens() const override { return true; }
  bool allows_context() const override { return true; }

  Buffer forward(const Pass& pass, Buffer x, Saved& saved) override {
    const Buffer narrow = pass.allocate(down_.rows());
    const Buffer activated = pass.allocate(down_.rows());
    Buffer y = pass.allocate(x.columns);
    pass.operators().linear(narrow, x, down_.value(), /*bias=*/{}, /*residual=*/{});
    pass.operators().gelu(activated, narrow);
    pass.operators().linear(y, activated, up_.value(), /*bias=*/{}, /*residual=*/x);
    for (const Buffer& buffer : {x, narrow, activated}) saved.push(buffer);
    return y;
  }

  Buffer backward(const Pass& pass, Buffer dy, Saved& saved) override {
    const Buffer activated = saved.pop();
    const Buffer narrow = saved.pop();
    const Buffer x = saved.pop();
    const Buffer dactivated = pass.allocate(down_.rows());
    const Buffer dnarrow = pass.allocate(down_.rows());
    Buffer dx = pass.allocate(x.columns);
    pass.operators().linear_input_gradient(dactivated, dy, up_.value());
    pass.operators().gelu_gradient(dnarrow, dactivated, narrow);
    pass.operators().linear_input_gradient(dx, dnarrow, down_.value());
    pass.operators().convert(dx, dy, Write::add);

    // A zero-bubble schedule runs this later, so it holds on to what it reads.
    pass.weight_gradient([this, dy, activated, dnarrow, x](Operators& operators) {
      const Parameter::Gradient dup = up_.gradient();
      const Parameter::Gradient ddown = down_.gradient();
      operators.linear_weight_gradient(dup.tensor, dy, activated, dup.write);
      operators.linear_weight_gradient(ddown.tensor, dnarrow, x, ddown.write);
    });
    return dx;
  }

 private:
  Parameter down_;
  Parameter up_;
};

Model with_adapters(const ModelRecipe& recipe) {
  Model model = make_model(recipe);  // an embedding, then the blocks
  for (int64_t block = recipe.shape.layers; block > 0; --block) {
    model.layers.insert(
        model.layers.begin() + block + 1,
        std::make_unique<Adapter>(recipe, "adapter." + std::to_string(block - 1), recipe.shape.hidden, 8));
  }
  return model;
}

}  // namespace

int main(int argc, char** argv) {
  const auto train = [&](World& world) {
    if (argc < 2) throw ConfigError("usage: custom_layer CONFIG [KEY=VALUE ...]");
    const GradientCheck check =
        check_gradients([](const ModelRecipe& recipe) { return std::make_unique<Adapter>(recipe, "adapter", 6, 3); },
                        {.input_width = 6});
    if (world.rank() == 0) std::cout << check << '\n';
    if (!check.passed()) return 1;

    Engine engine(load_config(argv[1], {argv + 2, argv + argc}), {.model = with_adapters}, world);
    engine.train();
    const double loss = engine.evaluate();
    if (world.rank() == 0) std::cout << "validation loss " << loss << '\n';
    return 0;
  };
  return run_as_rank(train, [](std::string_view error) { std::cerr << error << '\n'; });
}
