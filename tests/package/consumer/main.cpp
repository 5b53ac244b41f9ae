// Trains the configuration that it is given, and succeeds if four ranks learn.

#include <cstdio>

#include <braid/braid.h>

int main(int /*argc*/, char** argv) {
  const auto train = [&](braid::World& world) {
    braid::Engine engine(braid::load_config(argv[1]), world);
    const double first = engine.step().loss;
    double last = first;
    while (engine.steps_done() < engine.config().train.steps) last = engine.step().loss;
    if (world.rank() == 0) std::printf("On %d ranks, the loss went from %.2f to %.2f.\n", world.size(), first, last);
    return world.size() == 4 && last < first - 1 ? 0 : 1;
  };
  return braid::run_as_rank(train, [](std::string_view error) { std::puts(std::string(error).c_str()); });
}
