#pragma once

#include <string>

#include <braid/comm/gpu/gpu.h>

namespace braid::gpu {

/// What the CUDA module gives the program that loads it. A `device` is one that make_device() returned.
class Module {
 public:
  virtual int count() const = 0;
  virtual Properties properties(int index) const = 0;
  virtual std::unique_ptr<Device> make_device(const DeviceOptions& options, void (*note_progress)()) const = 0;
  virtual void* compute_stream(Device& device) const = 0;
  virtual int64_t free_bytes(Device& device) const = 0;
  /// Equal in two processes exactly if they use the same GPU.
  virtual std::string uuid(Device& device) const = 0;
  virtual std::unique_ptr<Transport> make_transport(Device& device, const World& world, SumOrder order) const = 0;

 protected:
  ~Module() = default;
};

/// Stands for the compiler and for the sources that the program and the module share.
const char* build_fingerprint();

}  // namespace braid::gpu

/// The module's entry point. Null unless the caller's fingerprint is the module's, as C++ objects pass between them.
extern "C" const braid::gpu::Module* braid_cuda_module(const char* fingerprint);
