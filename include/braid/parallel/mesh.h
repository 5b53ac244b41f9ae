#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <braid/comm/communicator.h>

namespace braid {

namespace axis {
inline constexpr std::string_view pipeline = "pipeline";
inline constexpr std::string_view data = "data";
inline constexpr std::string_view tensor = "tensor";
}  // namespace axis

/// The world's ranks as a grid with named axes, seen from one rank. It is a plain value and communicates nothing.
class Mesh {
 public:
  struct Axis {
    std::string_view name;  ///< Must outlive the mesh.
    int size;
  };

  /// Neighbours along the last axis have consecutive ranks, so they share a machine's fastest links.
  Mesh(std::vector<Axis> axes, int rank);

  int rank() const { return rank_; }
  int size() const;
  int size(std::string_view axis) const { return find(axis).size; }
  /// This rank's coordinate.
  int index(std::string_view axis) const { return rank_ / stride(axis) % size(axis); }

  // These groups are for collectives.

  /// The ranks that differ from this one only along `axis`. The group has the axis's name.
  Group group(std::string_view axis) const;
  /// Those of them at `indices`, or this rank alone if it is not among them.
  Group subgroup(std::string name, std::string_view axis, std::span<const int> indices) const;
  /// With the axis cut into runs of `length`: this rank's run, and the ranks at its place in every run.
  Group within_run(std::string name, std::string_view axis, int length) const;
  Group across_runs(std::string name, std::string_view axis, int length) const;
  /// The ranks that differ from this one along any axis but `axis`.
  Group slice(std::string name, std::string_view axis) const;
  Group everyone() const;
  /// Those of a group that are in this rank's run along the axis.
  Group keep_to_run(Group group, std::string_view axis, int length) const;

 private:
  const Axis& find(std::string_view axis) const;
  int stride(std::string_view axis) const;

  std::vector<Axis> axes_;
  int rank_;
};

}  // namespace braid
