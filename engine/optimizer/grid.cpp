#include <braid/embed/grid.h>

#include <braid/comm/gpu/gpu.h>
#include "core/check.h"
#include "engine/backend/backend.h"

namespace braid {
namespace {

std::vector<Mesh::Axis> axes_of(const GridOptions& options, const World& world) {
  return options.axes.empty() ? std::vector<Mesh::Axis>{{axis::data, world.size()}} : options.axes;
}

Mesh agree_on_mesh(const std::vector<Mesh::Axis>& axes, const World& world) {
  std::string text;
  double ranks = 1;
  for (const auto& [name, size] : axes) {
    text += fmt::format("{}{} {}", text.empty() ? "" : " × ", name, size);
    ranks *= size;
  }
  const std::vector<std::string> all = world.all_gather("making a Grid", text);
  for (size_t rank = 0; rank < all.size(); ++rank) {
    require<ConfigError>(all[rank] == all.front(), "rank 0 has a mesh of {}, but rank {} one of {}", all.front(), rank,
                         all[rank]);
  }
  require<ConfigError>(ranks == world.size(), "a mesh of {} needs {} ranks, but the world has {}", text, ranks,
                       world.size());
  return {axes, world.rank()};
}

std::unique_ptr<Device> open_grid_device(const GridOptions& options, const World& world) {
  if (options.make_device) return options.make_device();
  Config config{.train = {.device = options.device, .threads = options.threads}};
  resolve_device(config);
  if (config.train.device == DeviceKind::cuda) gpu::count();  // whose failure speaks of no configuration key
  return open_device(config, world);
}

}  // namespace

Grid::Grid(World world, const GridOptions& options)
    : world_(std::move(world)),
      mesh_(agree_on_mesh(axes_of(options, world_), world_)),
      device_(open_grid_device(options, world_)),
      number_(device_->allocate(sizeof(double))),
      number_on_host_(device_->allocate_pinned(sizeof(double))),
      transport_(open_transport(*device_, world_)) {
  connect(mesh_.everyone());
  for (const Mesh::Axis& axis : axes_of(options, world_)) {
    Group group = mesh_.group(axis.name);
    group.collectives_only = axis.name == axis::data;
    connect(group);
  }
}

void* Grid::cuda_stream() { return device_->traits().is_cpu ? nullptr : gpu::compute_stream(*device_); }

Channel& Grid::channel(std::string_view name) {
  const auto found = channels_.find(name);
  require(found != channels_.end(), "the grid has no axis or group named {}", name);
  return found->second;
}

Channel& Grid::connect(const Group& group) {
  require(!channels_.contains(group.name), "the grid has a group named {} already", group.name);
  require(std::ranges::count(group.members, world_.rank()) == 1, "rank {} must be in the group {} once", world_.rank(),
          group.name);
  return channels_.try_emplace(group.name, *device_, *transport_, group).first->second;
}

double Grid::sum(double value) {
  double& on_host = *reinterpret_cast<double*>(number_on_host_.get());
  const Tensor number = Tensor::vector(number_.get(), DType::f64, 1);
  on_host = value;
  device_->compute().upload(number, &on_host);
  everyone().await(everyone().all_reduce(number));
  device_->compute().download(&on_host, number);
  synchronize();
  return on_host;
}

}  // namespace braid
