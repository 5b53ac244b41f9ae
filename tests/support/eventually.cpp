#include "tests/support/eventually.h"

#include <chrono>
#include <thread>

namespace braid::test {

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(BRAID_TEST_SECONDS / 2);
  for (; !condition(); std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

}  // namespace braid::test
