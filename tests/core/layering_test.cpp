// The rules of docs/architecture.md that the compiler cannot check.

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include <gtest/gtest.h>

#include "support/files.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

struct Include {
  std::string file;  // below src/braid
  std::string header;
};

std::vector<Include> all_includes() {
  const fs::path root = source_path("src/braid");
  std::vector<Include> includes;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    std::istringstream lines(read_file(entry.path()));
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("#include ")) continue;
      includes.push_back({entry.path().lexically_relative(root), line.substr(10, line.find_first_of("\">", 10) - 10)});
    }
  }
  return includes;
}

std::string first_folder(const std::string& path) { return path.substr(0, path.find('/')); }

TEST(Layering, AFolderIncludesOnlyFromThoseBelowIt) {
  const std::map<std::string, int> levels{{"core", 0},   {"kernels", 1},    {"comm", 2},      {"optim", 3},
                                          {"memory", 4}, {"parallel", 5},   {"config", 6},    {"tokenizer", 6},
                                          {"data", 7},   {"checkpoint", 8}, {"telemetry", 7}, {"models", 7},
                                          {"doctor", 7}, {"sync", 7},       {"scaling", 8},   {"engine", 9},
                                          {"embed", 10}, {"plan", 10},      {"braid.h", 11},  {"cli", 12}};
  const std::vector<Include> includes = all_includes();
  ASSERT_GT(includes.size(), 100);
  for (const auto& [file, header] : includes) {
    if (!header.starts_with("braid/")) continue;
    const std::string from = first_folder(file);
    const std::string to = first_folder(header.substr(6));
    EXPECT_TRUE(from == to || levels.at(to) < levels.at(from)) << file << " includes " << header;
    EXPECT_TRUE(from != "cli" || to == "cli" || to == "braid.h") << file << " goes around the public API: " << header;
  }
}

TEST(Layering, ABackEndsLibrariesStayInItsFolder) {
  const std::multimap<std::string, std::string> homes{{"oneapi/", "kernels/cpu/"},
                                                      {"dnnl", "kernels/cpu/"},
                                                      {"hwy/", "kernels/cpu/"},
                                                      {"ucp/", "comm/ucx/"},
                                                      {"ucs/", "comm/ucx/"}};
  for (const Include& include : all_includes()) {
    for (const auto& [prefix, folder] : homes) {
      if (!include.header.starts_with(prefix)) continue;
      const auto [first, last] = homes.equal_range(prefix);
      EXPECT_TRUE(std::any_of(first, last, [&](const auto& home) { return include.file.starts_with(home.second); }))
          << include.file << " includes " << include.header;
    }
  }
}

// Anything else is linked into the programs, which must start on a machine without CUDA.
TEST(Layering, OnlyTheCudaModuleSeesCuda) {
  constexpr std::array prefixes{"cuda",
                                "cublas",
                                "cudnn",
                                "nccl",
                                "nvrtc",
                                "nvtx",
                                "cub/",
                                "thrust/",
                                "driver_types",
                                "vector_types",
                                "braid/kernels/cuda/",
                                "braid/comm/nccl/"};
  int seen = 0;
  for (const Include& include : all_includes()) {
    if (std::ranges::none_of(prefixes, [&](const char* prefix) { return include.header.starts_with(prefix); }))
      continue;
    ++seen;
    EXPECT_TRUE(include.file.starts_with("kernels/cuda/") || include.file.starts_with("comm/nccl/"))
        << include.file << " includes " << include.header;
  }
  EXPECT_GT(seen, 20);
}

}  // namespace
}  // namespace braid::test
