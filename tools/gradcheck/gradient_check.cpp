#include <braid/embed/gradient_check.h>

#include <cmath>
#include <ostream>

#include "comm/local.h"
#include "core/check.h"
#include "kernels/cpu/device.h"
#include "kernels/meta/device.h"
#include "tools/gradcheck/comparison.h"
#include "tools/gradcheck/replay.h"

namespace braid {
namespace checking {
namespace {

// A rehearsal gets real addresses, so that a layer that touches its tensors on the host is reported and does not crash.
// Only such a layer makes the system provide any of this.
constexpr int64_t rehearsal_bytes = int64_t{1} << 30;

/// A trial that must give the plain one's results, apart from the factors here.
struct Variant {
  const char* setting;  ///< Starts a fault's message,
  const char* rule;     ///< and this ends it.
  Trial trial;
  TensorSplit split;
  double loss = 1;
  double input_gradient = 1;
  double weight_gradients = 1;

  double factor(const std::string& name) const {
    if (name == output_name || name == predictions_name) return 1;
    return name == loss_name ? loss : name == input_name ? input_gradient : weight_gradients;
  }
};

class Checker {
 public:
  explicit Checker(const Subject& subject) : subject_(subject) {}

  // Each phase relies on those before it.
  GradientCheck run() {
    attempt({}, [&] { run_plainly(); });
    if (check_.passed()) {
      compare(
          {"with another micro-batch in flight", "Keep no state between calls, except in Saved", {.overtaken = true}});
      if (subject_.is_head)
        compare({"without LossRequest::gradients", "The loss must be the same", {.backward = false}});
    }
    if (check_.passed()) attempt({}, [&] { differentiate(); });
    if (check_.passed()) subject_.is_head ? vary_head() : vary_layer();
    if (check_.passed()) split_over_ranks();
    return check_;
  }

 private:
  void run_plainly() {
    plain_ = observe({.watches = true}, {});
    for (const auto& [name, values] : plain_) {
      if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) continue;
      check_.faults.push_back(
          {name, fmt::format("{} not finite. Fresh and freed memory hold NaN here: write all of a new buffer, assign a "
                             "gradient under Write::assign, keep a Buffer rather than a Tensor, and touch values only "
                             "in operators and kernels",
                             subject_.point.contains(name) ? "its gradient is" : "it is")});
    }
  }

  void differentiate() {
    const auto transport = make_solo_transport();
    const int64_t capacity = rehearse({.backward = false}, {});
    const auto device = late_device();
    Bench bench(subject_, {}, *device, *device, capacity, *transport);
    compare_with_differences(subject_, bench, plain_, check_);
  }

  void vary_layer() {
    compare({.setting = "after two micro-batches",
             .rule = "Add to a gradient under Write::add",
             .trial = {.repeats = 2},
             .weight_gradients = 2});
    compare(
        {"with weight gradients deferred",
         "Write them only within Pass::weight_gradient(), from Buffers that it holds and that nothing changes later",
         {.defers = true}});
    compare({"with the weights released between the passes, as under ZeRO-3",
             "Call Parameter::value() anew in backward(), and only if backward_reads_weights()",
             {.releases_weights = true}});
    compare({"under selective recomputation",
             "Compute again what Pass::unless_recomputed() has dropped",
             {.recompute = Recompute::selective}});
  }

  void vary_head() {
    compare({"after two micro-batches",
             "Add to LossRequest::total, and to a gradient under Write::add",
             {.repeats = 2},
             {},
             2,
             1,
             2});
    compare({"with a LossRequest::scale of 0.25",
             "It scales all gradients, and not the loss",
             {.scale = 0.25F},
             {},
             1,
             0.25,
             0.25});
    compare({"with all targets masked",
             "A token with a negative target adds nothing to the loss or the gradients",
             {.masks_all = true},
             {},
             0,
             0,
             0});
  }

  void split_over_ranks() {
    try {
      for (const int rank : {0, 1}) subject_.make({rank, 2});
    } catch (const ConfigError&) {
      return;  // it refuses to be split, as it would in an engine
    }
    for (const bool defers : {false, true}) {
      if (!check_.passed() || (defers && subject_.is_head)) return;
      compare(
          {"on two tensor ranks",
           "Take a tensor that is whole on both from TensorSplit::tokenwise(), and sum over the group what is split",
           {.defers = defers},
           {.size = 2}});
      if (!check_.passed() || !subject_.allows_split_tokens) continue;
      compare({"with the tokens split over two tensor ranks",
               "allows_split_tokens() promises to work on Pass::own_rows() from Pass::first_token() on, with whole "
               "tensors from TensorSplit::tokenwise()",
               {.defers = defers},
               {.size = 2, .splits_tokens = true}});
    }
  }

  void compare(const Variant& variant) {
    attempt(variant, [&] {
      Values results = observe(variant.trial, variant.split);
      for (const auto& [name, expected] : plain_) {
        if (!variant.trial.backward && !results.contains(name)) continue;
        const auto difference = find_difference(results[name], expected, variant.factor(name), rounding_floor(plain_));
        if (difference) add(variant, name, (subject_.point.contains(name) ? "its gradient's " : "") + *difference);
      }
    });
  }

  template <class Body>
  void attempt(const Variant& variant, const Body& body) {
    try {
      body();
    } catch (const Flaw& flaw) {
      add(variant, flaw.tensor, flaw.what());
    } catch (const Bug& bug) {
      std::string named;
      for (const auto& [name, values] : subject_.point) {
        const bool mentioned = std::string_view(bug.what()).find(" of " + name + ' ') != std::string_view::npos;
        if (mentioned) named = name;
      }
      add(variant, named, bug.what());
    }
  }

  void add(const Variant& variant, const std::string& tensor, const std::string& problem) {
    check_.faults.push_back(
        {tensor, variant.setting ? fmt::format("{}, {}. {}", variant.setting, problem, variant.rule) : problem});
  }

  /// The sum of all tensor ranks' terms.
  Values observe(const Trial& trial, TensorSplit split) const {
    std::vector<int64_t> capacities;
    for (split.rank = 0; split.rank < split.size; ++split.rank) capacities.push_back(rehearse(trial, split));
    Replay replay;
    Values sum;
    for (size_t round = 0; round == 0 || round < replay.rounds(); ++round) {
      sum.clear();
      for (split.rank = 0; split.rank < split.size; ++split.rank) {
        const auto transport = replay.transport(split.rank);
        const auto device = late_device();
        Bench bench(subject_, split, *device, *device, capacities[split.rank], *transport);
        for (const auto& [name, values] : bench.run(trial, subject_.point)) {
          std::vector<double>& total = sum.try_emplace(name, values.size()).first->second;
          std::ranges::transform(total, values, total.begin(), std::plus{});
        }
      }
    }
    return sum;
  }

  /// Checks the operators' arguments, and returns the capacity that the trial needs.
  int64_t rehearse(const Trial& trial, TensorSplit split) const {
    const auto memory = cpu::make_device();
    const auto device = meta::make_device({.host_addressable = false, .logit_rows = memory->traits().logit_rows});
    const auto transport = make_meta_transport(split.rank);
    Bench bench(subject_, split, *device, *memory, rehearsal_bytes, *transport);
    bench.run(trial, subject_.point);
    return bench.needed_bytes();
  }

  std::unique_ptr<Device> late_device() const { return cpu::make_device({.late_seed = subject_.options.seed}); }

  const Subject& subject_;
  Values plain_;
  GradientCheck check_;
};

}  // namespace
}  // namespace checking

GradientCheck check_gradients(const std::function<std::unique_ptr<Layer>(const ModelRecipe&)>& make,
                              const GradientCheckOptions& options) {
  return checking::Checker({make, options}).run();
}

GradientCheck check_gradients(const std::function<std::unique_ptr<Head>(const ModelRecipe&)>& make,
                              const GradientCheckOptions& options) {
  return checking::Checker({make, options}).run();
}

std::string to_string(const GradientCheck& check) {
  if (check.passed()) {
    return fmt::format("the gradients are right: {} derivatives are within {:.1e} of finite differences",
                       check.derivatives, check.largest_error);
  }
  std::string text;
  for (const auto& [tensor, problem] : check.faults) {
    text += fmt::format("{}{}{}{}.", text.empty() ? "" : "\n", tensor, tensor.empty() ? "" : ": ", problem);
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const GradientCheck& check) { return stream << to_string(check); }

}  // namespace braid
