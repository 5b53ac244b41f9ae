#include <hwy/targets.h>

#include "kernels/cpu/device.h"
#include "tests/kernels/devices.h"

namespace braid::test {
namespace {

/// A device keeps the instruction set that was the best when it was made.
std::unique_ptr<Device> make_for_target(int64_t target) {
  hwy::SetSupportedTargetsForTest(target);
  std::unique_ptr<Device> device = cpu::make_device();
  hwy::SetSupportedTargetsForTest(0);
  return device;
}

}  // namespace

std::vector<TestDevice> test_devices() {
  std::vector<TestDevice> devices{
      {"cpu", [] { return cpu::make_device(); }},
      {"cpu_late", [] { return cpu::make_device({.late_seed = 1}); }},
      {"cpu_threads", [] { return cpu::make_device({.threads = 2}); }},
      {"cpu_deterministic", [] { return cpu::make_device({.threads = 2, .deterministic = true}); }},
      {"cpu_baseline", [] { return make_for_target(HWY_STATIC_TARGET); }}};
  // Where "cpu" takes AVX-512, AVX2 needs a device of its own.
  if (hwy::SupportedTargets() & HWY_AVX3) devices.push_back({"cpu_avx2", [] { return make_for_target(HWY_AVX2); }});
  return devices;
}

}  // namespace braid::test
