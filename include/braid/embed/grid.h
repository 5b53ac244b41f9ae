#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <braid/comm/channel.h>
#include <braid/comm/world.h>
#include <braid/config/config.h>
#include <braid/parallel/mesh.h>

namespace braid {

struct GridOptions {
  std::vector<Mesh::Axis> axes;         ///< Their sizes multiply to the world's. Empty: all ranks along axis::data.
  DeviceKind device = DeviceKind::cpu;  ///< Where the program's buffers are.
  std::optional<int> threads;           ///< Of the CPU device. Empty: the cores, divided among the machine's ranks.
  /// Overrides `device`, for example with the CPU device's test mode.
  std::function<std::unique_ptr<Device>()> make_device;
};

/// For a program that has its own model: this rank's device, its place in a mesh, and a channel along each axis.
/// Making and destroying it is collective. Buffers that a channel may still be using must outlive it.
class Grid {
 public:
  explicit Grid(World world = {}, const GridOptions& options = {});
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  const World& world() const { return world_; }
  const Mesh& mesh() const { return mesh_; }
  Device& device() { return *device_; }
  /// The cudaStream_t that calls of channels and optimizers are ordered with. Null on the CPU.
  void* cuda_stream();

  /// The ranks that differ from this one only along an axis, or a group that was connected under this name.
  Channel& channel(std::string_view name);
  Channel& everyone() { return channel(mesh_.everyone().name); }
  /// Collective over the group, such as one from mesh().within_run().
  Channel& connect(const Group& group);

  /// Blocks until the compute stream is done, and so all calls that were awaited. Throws what has failed.
  void synchronize() { device_->compute().synchronize(); }
  /// Collective, and synchronises. The sum of a number of the host's over all ranks.
  double sum(double value);

  /// Holds on to memory that unfinished calls may refer to, until the transport has ended those.
  void keep(std::shared_ptr<void> memory) { kept_.push_back(std::move(memory)); }

 private:
  World world_;
  Mesh mesh_;
  std::unique_ptr<Device> device_;
  Memory number_;
  Memory number_on_host_;
  std::vector<std::shared_ptr<void>> kept_;
  std::unique_ptr<Transport> transport_;
  std::map<std::string, Channel, std::less<>> channels_;
};

}  // namespace braid
