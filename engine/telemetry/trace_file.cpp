#include "engine/telemetry/trace_file.h"

#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace braid {
namespace {

constexpr std::string_view trace_head = R"({"displayTimeUnit":"ms","traceEvents":[)";
constexpr std::string_view trace_tail = "\n]}\n";

std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string naming_event(std::string_view what, int rank, int thread, std::string_view name) {
  return fmt::format(",\n{{\"ph\":\"M\",\"name\":\"{}\",\"pid\":{},\"tid\":{},\"args\":{{\"name\":{}}}}}", what, rank,
                     thread, json_text(name));
}

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path, std::span<const RankFacts> ranks, double origin)
    : file_(File::extend(path)), origin_(origin) {
  std::string events;
  for (int index = 0; index < std::ssize(ranks); ++index) {
    const RankFacts& rank = ranks[index];
    events += naming_event("process_name", index, 0,
                           fmt::format("rank {} (data {}, tensor {}, pipeline {}) on {}", index, rank.data, rank.tensor,
                                       rank.pipeline, rank.host));
  }
  file_.truncate(0);
  file_.append(fmt::format("{}{}{}", trace_head, events.substr(1), trace_tail));
}

// Perfetto takes a thread's number for the same thread in all processes, and one that equals a process's for its main
// thread. So these count on from the largest that a rank can be.
int TraceFile::thread_of(int rank, const std::string& stream, std::string& events) {
  constexpr int first_thread = 1'000'000;
  const auto [entry, added] = threads_.try_emplace({rank, stream}, first_thread + static_cast<int>(threads_.size()));
  if (added) events += naming_event("thread_name", rank, entry->second, stream);
  return entry->second;
}

void TraceFile::append(int64_t step, const StepAnalysis& analysis) {
  file_.truncate(file_.size() - std::ssize(trace_tail));
  for (int rank = 0; rank < std::ssize(analysis.timelines()); ++rank) {
    const RankTimeline& timeline = analysis.timelines()[rank];
    std::string events;
    // Both ends are rounded alike, so spans that nest still do.
    const auto microseconds = [&](double seconds) { return std::llround((timeline.start - origin_ + seconds) * 1e6); };
    const auto add = [&](const std::string& stream, std::string_view category, std::string_view name, double begin,
                         double end, int64_t bytes) {
      const auto duration = microseconds(end) - microseconds(begin);
      if (duration <= 0) return;
      const int thread = thread_of(rank, stream, events);
      events +=
          fmt::format(",\n{{\"ph\":\"X\",\"cat\":\"{}\",\"name\":{},\"pid\":{},\"tid\":{},\"ts\":{},\"dur\":{}{}}}",
                      category, json_text(name), rank, thread, microseconds(begin), duration,
                      bytes > 0 ? fmt::format(R"(,"args":{{"bytes":{}}})", bytes) : "");
    };

    add("compute", "step", fmt::format("step {}", step), 0, timeline.seconds, 0);
    for (const Span& span : timeline.spans) {
      if (span.kind == Span::Kind::work) add("compute", "work", span.name, span.begin, span.end, 0);
      if (span.kind == Span::Kind::call) add(span.stream, "call", span.name, span.begin, span.end, span.bytes);
      if (span.kind != Span::Kind::wait) continue;
      const double bubble_end = analysis.bubble_end(rank, span);
      add("compute", "wait", "bubble", span.begin, bubble_end, 0);
      add("compute", "wait", fmt::format("wait for {} ({})", span.stream, span.name), bubble_end, span.end, span.bytes);
    }
    file_.append(events);
  }
  file_.append(trace_tail);
}

}  // namespace braid
