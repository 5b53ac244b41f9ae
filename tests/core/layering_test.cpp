// The rules of docs/architecture.md that the compiler cannot check.

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

constexpr std::array folders{"core",     "io",     "config", "kernels", "comm", "memory",
                             "parallel", "models", "data",   "engine",  "tools"};

/// A public header's path within the folder that implements it. Other paths stay as they are.
std::string home_of(std::string path) {
  const std::map<std::string, std::string> homes{
      {"braid.h", "tools"},  {"checkpoint/", "engine"}, {"comm/launch", "tools"},          {"doctor/", "tools"},
      {"embed/", "engine"},  {"optim/", "memory"},      {"embed/gradient_check", "tools"}, {"plan/", "tools"},
      {"scaling/", "tools"}, {"telemetry/", "engine"},  {"telemetry/report/", "tools"}};
  if (!path.starts_with("braid/")) return path;
  path.erase(0, path.find('/') + 1);
  std::string home;
  for (const auto& [prefix, folder] : homes) {  // the longer prefix comes later
    if (path.starts_with(prefix)) home = folder + "/";
  }
  return home + path;
}

struct Include {
  std::string file;
  std::string header;
  bool ours;
};

std::vector<Include> all_includes() {
  std::vector<Include> includes;
  const auto add = [&](const fs::path& root, const char* folder) {
    for (const auto& entry : fs::recursive_directory_iterator(root / folder)) {
      if (!entry.is_regular_file()) continue;
      std::istringstream lines(read_file(entry.path()));
      for (std::string line; std::getline(lines, line);) {
        if (!line.starts_with("#include ")) continue;
        const std::string header = line.substr(10, line.find_first_of("\">", 10) - 10);
        includes.push_back({home_of(entry.path().lexically_relative(root)), home_of(header),
                            line[9] == '"' || header.starts_with("braid/")});
      }
    }
  };
  add(source_path("include"), "braid");
  for (const char* folder : folders) add(source_path("."), folder);
  return includes;
}

TEST(Layering, AFolderIncludesOnlyFromThoseBelowIt) {
  const auto level = [](const std::string& path) { return std::ranges::find(folders, path.substr(0, path.find('/'))); };
  const std::vector<Include> includes = all_includes();
  ASSERT_GT(includes.size(), 100);
  for (const auto& [file, header, ours] : includes)
    EXPECT_TRUE(!ours || level(header) <= level(file)) << file << " includes " << header;
}

TEST(Layering, ABackEndsLibrariesStayInItsFolder) {
  const std::multimap<std::string, std::string> homes{{"oneapi/", "kernels/cpu/"},
                                                      {"dnnl", "kernels/cpu/"},
                                                      {"hwy/", "kernels/cpu/"},
                                                      {"arrow/", "data/formats/arrow/"},
                                                      {"parquet/", "data/formats/arrow/"},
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
  constexpr std::array prefixes{"cuda", "cublas",  "cudnn",        "nccl",         "nvrtc",         "nvtx",
                                "cub/", "thrust/", "driver_types", "vector_types", "kernels/cuda/", "comm/nccl/"};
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
