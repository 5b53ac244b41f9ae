#include "engine/telemetry/timeline.h"

#include <chrono>
#include <fstream>

#include <fmt/core.h>

#include <braid/core/host.h>

namespace braid {
namespace {

// Containers on one machine have different names, and those on two may have the same.
std::string clock_identity() {
  std::string boot;
  return std::ifstream("/proc/sys/kernel/random/boot_id") >> boot ? boot : host_name();
}

}  // namespace

StepRecorder::StepRecorder(Device& device)
    : device_(device),
      start_time_(std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()),
      start_(device.compute().stamp()),
      end_(start_) {}

void StepRecorder::open(Stream& stream, Span span) {
  if (span.kind == Span::Kind::call) last_calls_[span.stream] = entries_.size();
  open_.push_back(entries_.size());
  entries_.push_back({std::move(span), stream.stamp()});
}

void StepRecorder::close(Stream& stream) {
  entries_[open_.back()].end = stream.stamp();
  open_.pop_back();
}

std::string StepRecorder::next_call_id(const std::string& group_key) {
  return fmt::format("{} {}", group_key, call_counts_[group_key]++);
}

void StepRecorder::note_source(const Event& event, const std::string& stream) {
  if (const auto call = last_calls_.find(stream); call != last_calls_.end()) sources_[event] = call->second;
}

void StepRecorder::wait(const Event& event) {
  Stream& compute = device_.compute();
  const auto source = sources_.find(event);
  if (source == sources_.end()) return compute.wait(event);
  Span span = entries_[source->second].span;
  span.kind = Span::Kind::wait;
  open(compute, std::move(span));
  compute.wait(event);
  close(compute);
}

RankTimeline StepRecorder::read() const {
  static const std::string clock = clock_identity();
  RankTimeline timeline{clock, start_time_, device_.seconds_between(start_, end_)};
  for (const auto& [named, begin, end] : entries_) {
    Span& span = timeline.spans.emplace_back(named);
    span.begin = device_.seconds_between(start_, begin);
    span.end = device_.seconds_between(start_, end);
    if (span.kind == Span::Kind::wait) timeline.waited[span.stream] += span.end - span.begin;
  }
  return timeline;
}

}  // namespace braid
