#pragma once

#include <string>
#include <vector>

namespace braid::cli {

/// Numbers are as typed, such as 7e9 or 7B, or empty.
struct FitFlags {
  std::vector<std::string> runs;
  std::string parameters;
  std::string tokens;
  std::string loss;
  bool json = false;
};

/// `braid fit`. Returns the exit status.
int fit(const FitFlags& flags);

}  // namespace braid::cli
