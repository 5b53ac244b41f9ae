// A training loop of one's own, in any layout:
//
//     braidrun --nproc-per-node 8 build/examples/minimal_loop configs/quickstart.yaml output=runs/loop

#include <iostream>

#include <braid/braid.h>

int main(int argc, char** argv) {
  const auto train = [&](braid::World& world) {
    if (argc < 2) throw braid::ConfigError("usage: minimal_loop CONFIG [KEY=VALUE ...]");
    braid::Engine engine(braid::load_config(argv[1], {argv + 2, argv + argc}), world);
    while (!engine.finished()) {
      const braid::StepMetrics metrics = engine.step();
      if (world.rank() == 0) std::cout << "step " << metrics.step << ", loss " << metrics.loss << '\n';
    }
    const double loss = engine.evaluate();
    if (world.rank() == 0) std::cout << "validation loss " << loss << '\n';
    return 0;
  };
  return braid::run_as_rank(train, [](std::string_view error) { std::cerr << error << '\n'; });
}
