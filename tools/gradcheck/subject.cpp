#include "tools/gradcheck/subject.h"

#include <cmath>

#include "core/check.h"

namespace braid::checking {
namespace {

// Every third target is masked.
Example draw_example(const Subject& subject, const RandomSequence& random) {
  const GradientCheckOptions& options = subject.options;
  const int64_t tokens = subject.tokens();
  Example example{.input = draw(random.branch(0), tokens * options.input_width),
                  .labels = draw(random.branch(1), tokens * options.label_width),
                  .output_gradient = draw(random.branch(2), subject.is_head ? 0 : tokens * subject.output_width)};
  for (int64_t token = 0; token < tokens; ++token) {
    const auto words = random.words(token);
    example.ids.push_back(static_cast<int32_t>(words[0] % options.ids));
    example.targets.push_back(token % 3 == 1 ? -1 : static_cast<int32_t>(words[1] % subject.output_width));
    example.positions.push_back(static_cast<int32_t>(token % options.length));
  }
  return example;
}

}  // namespace

std::vector<double> draw(const RandomSequence& sequence, int64_t count, float mean, float deviation) {
  std::vector<float> values(count);
  sequence.normal(0, values);
  for (float& value : values) value = mean + deviation * value;
  return {values.begin(), values.end()};
}

Subject::Subject(Maker module_maker, const GradientCheckOptions& settings)
    : maker(std::move(module_maker)), options(settings) {
  require(options.sequences > 0 && options.length > 0 && options.ids > 0 && options.tolerance > 0,
          "check_gradients(): sequences, length, ids and tolerance must be positive");
  require(options.input_width >= 0 && options.label_width >= 0, "check_gradients(): a width is negative");
  const std::unique_ptr<Module> module = make({});
  const auto* head = dynamic_cast<const Head*>(module.get());
  is_head = head != nullptr;
  allows_split_tokens = module->allows_split_tokens();
  output_width = head ? head->output_width() : dynamic_cast<const Layer&>(*module).output_width();
  require(output_width > 0, "check_gradients(): output_width() is {}", output_width);
  require(!is_head || has_input_gradient(), "check_gradients(): a head needs an input_width, and is no first layer");

  example = draw_example(*this, {options.seed, "example"});
  other = draw_example(*this, {options.seed, "other example"});
  // Weights that start at 0 or 1, or near it, would hide terms of a gradient.
  for (const Parameter* parameter : module->parameters()) {
    require(parameter != nullptr, "check_gradients(): parameters() lists a null one");
    for (const Piece& piece : parameter->pieces()) {
      const GlobalTensor& tensor = piece.tensor;
      const float deviation = tensor.vector ? 0.2F : 1 / std::sqrt(static_cast<float>(tensor.columns));
      point[tensor.name] = draw({options.seed, tensor.name}, tensor.count(), tensor.init.mean, deviation);
    }
  }
  for (const char* name : {input_name, output_name, loss_name, predictions_name}) {
    require(!point.contains(name), "check_gradients() needs the name {} itself; call the parameter {}.weight", name,
            name);
  }
  if (has_input_gradient()) point[input_name] = example.input;
}

std::unique_ptr<Module> Subject::make(TensorSplit split) const {
  std::unique_ptr<Module> module = maker({.shape = options.shape,
                                          .sequence = options.length,
                                          .init_deviation = 1,
                                          .split = split,
                                          .dropout_rate = options.dropout_rate,
                                          .seed = options.seed});
  require(module != nullptr, "check_gradients(): the function returned no module");
  return module;
}

}  // namespace braid::checking
