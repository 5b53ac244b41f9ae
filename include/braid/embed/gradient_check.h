#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include <braid/models/models.h>

namespace braid {

/// The micro-batch to check on. Small sizes that differ from each other find the most.
struct GradientCheckOptions {
  int64_t input_width = 0;  ///< 0 for a first layer that reads the batch's ids.
  int64_t sequences = 3;
  int64_t length = 5;        ///< Tokens in each, and ModelRecipe::sequence.
  int64_t ids = 2;           ///< The batch's ids are below this. Its targets are below Head::output_width().
  int64_t label_width = 0;   ///< As Task::label_width.
  bool first_layer = false;  ///< Its input is the batch's features, and needs no gradient.
  ModelShape shape;          ///< For the recipe.
  float dropout_rate = 0;
  double tolerance = 0.01;  ///< Of a derivative, relative to itself or else to its tensor's typical one.
  uint64_t seed = 0;
};

struct GradientCheck {
  struct Fault {
    std::string tensor;  ///< "input", "output", "loss", "predictions", a parameter's name, or empty.
    std::string problem;
  };

  std::vector<Fault> faults;
  int64_t derivatives = 0;   ///< How many were compared with finite differences.
  double largest_error = 0;  ///< Among those.

  bool passed() const { return faults.empty(); }
};

/// A line for each fault, or one that says that there is none.
std::string to_string(const GradientCheck& check);
std::ostream& operator<<(std::ostream& stream, const GradientCheck& check);

/// Compares a layer's gradients with finite differences, at random weights and inputs, and then repeats it as each
/// layout would: with gradients that add up, with other micro-batches in flight, with deferred weight gradients, with
/// its weights released, and on two tensor ranks. `make` is called many times, and returns a new layer each time.
///
/// It runs on the calling thread, on the CPU and in fp32. A Bug that the layer causes becomes a fault. Tensors of more
/// than 128 values are sampled.
GradientCheck check_gradients(const std::function<std::unique_ptr<Layer>(const ModelRecipe&)>& make,
                              const GradientCheckOptions& options);
/// The same for a head, which must also respect masked targets and all of a LossRequest.
GradientCheck check_gradients(const std::function<std::unique_ptr<Head>(const ModelRecipe&)>& make,
                              const GradientCheckOptions& options);

}  // namespace braid
