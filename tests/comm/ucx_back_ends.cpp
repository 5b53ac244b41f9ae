#include <cstdlib>

#include "comm/ucx/transport.h"
#include "kernels/cpu/device.h"
#include "tests/comm/back_ends.h"

namespace braid::test {
namespace {

BackEnd ucx_with(std::string name, cpu::DeviceOptions options, const char* variable = nullptr, const char* value = "") {
  return {.name = std::move(name),
          .make_device = [=](const World&) { return cpu::make_device(options); },
          .make_transport =
              [=](const World& world, Device&) {
                if (variable != nullptr) setenv(variable, value, 1);
                return ucx::make_transport(world);
              }};
}

}  // namespace

std::vector<BackEnd> back_ends() {
  return {ucx_with("ucx", {}),
          // Small sends are eager, which hides deadlocks.
          ucx_with("ucx_rendezvous_late", {.late_seed = 1}, "UCX_RNDV_THRESH", "0"),
          ucx_with("ucx_tcp", {}, "UCX_TLS", "tcp,self")};
}

}  // namespace braid::test
