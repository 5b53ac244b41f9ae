#pragma once

#include <map>
#include <tuple>

#include "braid/plan/layouts.h"
#include "braid/plan/planner.h"

namespace braid {

/// Times that layouts cannot beat, from a few short rehearsals that many of them share. They only tell the search which
/// layouts it need not rehearse, and are in no plan.
class Bounds {
 public:
  /// Both must outlive it.
  Bounds(const Planner& planner, const LayoutSpace& space) : planner_(planner), space_(space) {}

  /// Of a step, however its state is sharded. Empty if the model cannot be split like that.
  std::optional<double> least_seconds(const Outline& outline);
  /// The first reason for that.
  const std::string& refusal() const { return refusal_; }

 private:
  double time_micro_batch(const Outline& outline) const;
  double largest_share(const Outline& outline) const;
  template <class Key, class Find>
  std::optional<double> remember(std::map<Key, std::optional<double>>& known, const Key& key, const Find& find);

  const Planner& planner_;
  const LayoutSpace& space_;
  std::map<std::tuple<int, int, bool, int64_t, Recompute>, std::optional<double>> micro_batch_s_;
  std::map<std::tuple<int, ScheduleKind, std::optional<int>>, std::optional<double>> shares_;
  std::string refusal_;
};

}  // namespace braid
