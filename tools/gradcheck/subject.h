#pragma once

#include <map>

#include <braid/embed/gradient_check.h>

namespace braid::checking {

/// Whole tensors by name: the parameters, and those below.
using Values = std::map<std::string, std::vector<double>>;

inline constexpr const char* input_name = "input";
inline constexpr const char* output_name = "output";
inline constexpr const char* loss_name = "loss";
inline constexpr const char* predictions_name = "predictions";

/// A Bug that one tensor is to blame for.
class Flaw : public Bug {
 public:
  Flaw(std::string name, const std::string& problem) : Bug(problem), tensor(std::move(name)) {}
  std::string tensor;
};

/// A micro-batch on the host, with all its tokens.
struct Example {
  std::vector<int32_t> ids, targets, positions;
  std::vector<double> input, labels, output_gradient;
};

/// The layer or head under test, and the random values that it is tried on.
struct Subject {
  using Maker = std::function<std::unique_ptr<Module>(const ModelRecipe&)>;

  Subject(Maker maker, const GradientCheckOptions& settings);

  std::unique_ptr<Module> make(TensorSplit split) const;
  int64_t tokens() const { return options.sequences * options.length; }
  bool has_input_gradient() const { return options.input_width > 0 && !options.first_layer; }

  Maker maker;
  GradientCheckOptions options;
  bool is_head = false;
  bool allows_split_tokens = false;
  int64_t output_width = 0;
  Example example;
  Example other;  ///< To be in flight beside it.
  Values point;   ///< All that has a gradient: the weights, and the example's input unless it needs none.
};

/// Normal values that fp32 holds exactly.
std::vector<double> draw(const RandomSequence& sequence, int64_t count, float mean = 0, float deviation = 1);

}  // namespace braid::checking
