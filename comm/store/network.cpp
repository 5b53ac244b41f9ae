#include "comm/store/network.h"

#include "comm/store/store.h"

namespace braid {
namespace {

constexpr const char* loopback = "lo";

bool is_loopback(std::string_view address) { return address.starts_with("127.") || address == "::1"; }

}  // namespace

std::string job_interface(const World& world) {
  if (world.local_size() == world.size()) return loopback;
  const auto [here, store] = world.store()->route();
  const std::vector<std::string> stores = world.all_gather("the choice of a network", store);
  if (!is_loopback(here)) return interface_with(here);
  // This is the store's own machine, so it has the address at which the others reach the store.
  for (const std::string& address : stores) {
    if (!is_loopback(address)) return interface_with(address);
  }
  return loopback;
}

}  // namespace braid
