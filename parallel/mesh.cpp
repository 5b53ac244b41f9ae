#include <braid/parallel/mesh.h>

#include <algorithm>

#include "core/check.h"

namespace braid {
namespace {

int product(std::span<const Mesh::Axis> axes) {
  int size = 1;
  for (const Mesh::Axis& axis : axes) size *= axis.size;
  return size;
}

std::vector<int> sequence(int count, int first = 0, int step = 1) {
  std::vector<int> indices(count);
  for (int i = 0; i < count; ++i) indices[i] = first + i * step;
  return indices;
}

}  // namespace

Mesh::Mesh(std::vector<Axis> axes, int rank) : axes_(std::move(axes)), rank_(rank) {
  for (const Axis& axis : axes_) {
    require(axis.size >= 1 && &find(axis.name) == &axis, "the mesh's axis {} is empty or repeated", axis.name);
  }
  require(0 <= rank && rank < size(), "rank {} is outside a mesh of {}", rank, size());
}

int Mesh::size() const { return product(axes_); }

const Mesh::Axis& Mesh::find(std::string_view axis) const {
  const auto found = std::ranges::find(axes_, axis, &Axis::name);
  require(found != axes_.end(), "the mesh has no axis named {}", axis);
  return *found;
}

int Mesh::stride(std::string_view axis) const { return product({&find(axis) + 1, axes_.data() + axes_.size()}); }

Group Mesh::group(std::string_view axis) const { return subgroup(std::string(axis), axis, sequence(size(axis))); }

Group Mesh::subgroup(std::string name, std::string_view axis, std::span<const int> indices) const {
  if (std::ranges::count(indices, index(axis)) == 0) return {std::move(name), {rank_}};
  Group group{.name = std::move(name), .collectives_only = true};
  for (const int other : indices) group.members.push_back(rank_ + (other - index(axis)) * stride(axis));
  return group;
}

Group Mesh::within_run(std::string name, std::string_view axis, int length) const {
  require(size(axis) % length == 0, "runs of {} do not fill the mesh's axis {}", length, axis);
  return subgroup(std::move(name), axis, sequence(length, index(axis) / length * length));
}

Group Mesh::across_runs(std::string name, std::string_view axis, int length) const {
  return subgroup(std::move(name), axis, sequence(size(axis) / length, index(axis) % length, length));
}

Group Mesh::slice(std::string name, std::string_view axis) const {
  Group group{.name = std::move(name), .members = sequence(size()), .collectives_only = true};
  std::erase_if(group.members, [&](int rank) { return Mesh(axes_, rank).index(axis) != index(axis); });
  return group;
}

Group Mesh::keep_to_run(Group group, std::string_view axis, int length) const {
  std::erase_if(group.members,
                [&](int rank) { return rank / stride(axis) % size(axis) / length != index(axis) / length; });
  return group;
}

Group Mesh::everyone() const { return {.name = "world", .members = sequence(size()), .collectives_only = true}; }

}  // namespace braid
