// An emulated GPU is always there, so a test that skips on it has failed. ctest cannot be told that.

#include <cstdlib>
#include <string_view>

#include <gtest/gtest.h>

namespace braid::test {
namespace {

class FailSkippedTests : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    EXPECT_FALSE(test.result()->Skipped()) << "no test may skip on the emulated GPU";
  }
};

[[maybe_unused]] const bool installed = [] {
  const char* module = std::getenv("BRAID_CUDA_MODULE");
  const bool emulated = module && std::string_view(module).ends_with("_emulated.so");
  if (emulated) testing::UnitTest::GetInstance()->listeners().Append(new FailSkippedTests);
  return emulated;
}();

}  // namespace
}  // namespace braid::test
