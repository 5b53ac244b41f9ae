#pragma once

#include <map>
#include <set>

#include <gtest/gtest.h>

#include "io/json.h"

namespace braid::test {

/// Checks that the slices of each thread nest, as Perfetto demands. Returns each rank's "thread/slice" names.
inline std::map<int64_t, std::multiset<std::string>> read_trace(const std::filesystem::path& file) {
  std::map<int64_t, std::string> threads;
  std::map<int64_t, std::vector<Range>> open;
  std::map<int64_t, std::multiset<std::string>> names;
  for (const JsonField& event : JsonField::load(file)["traceEvents"].items()) {
    const int64_t thread = event["tid"].integer();
    const std::string name = event["name"].text();
    if (name == "thread_name") threads[thread] = event["args"]["name"].text();
    if (event["ph"].text() != "X") continue;
    const Range slice = Range{0, event["dur"].integer()}.shifted(event["ts"].integer());
    std::vector<Range>& outer = open[thread];
    while (!outer.empty() && outer.back().end <= slice.begin) outer.pop_back();
    EXPECT_TRUE(outer.empty() || outer.back().intersect(slice) == slice) << name << " at " << slice.begin;
    outer.push_back(slice);
    names[event["pid"].integer()].insert(threads.at(thread) + "/" + name);
  }
  return names;
}

}  // namespace braid::test
