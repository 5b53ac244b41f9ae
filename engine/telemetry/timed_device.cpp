#include "engine/telemetry/timed_device.h"

#include "core/check.h"

namespace braid {
namespace {

std::string no_party() { return {}; }

}  // namespace

Event TimedStream::record() {
  Event event = inner_.record();
  if (recorder_) recorder_->note_source(event, name_);
  return event;
}

void TimedStream::wait(const Event& event) {
  if (recorder_ && name_.empty()) return recorder_->wait(event);
  inner_.wait(event);
}

void TimedStream::copy(Tensor to, Tensor from) {
  time("copy", to.bytes(), no_party, [&](Stream& inner) { inner.copy(to, from); });
}

void TimedStream::upload(Tensor to, const void* from) {
  time("upload", to.bytes(), no_party, [&](Stream& inner) { inner.upload(to, from); });
}

void TimedStream::download(void* to, Tensor from) {
  time("download", from.bytes(), no_party, [&](Stream& inner) { inner.download(to, from); });
}

void TimedStream::call_host(HostCall call) {
  time("host call", 0, no_party, [&](Stream& inner) { inner.call_host(std::move(call)); });
}

void TimedStream::synchronize() {
  if (recorder_ && name_.empty()) recorder_->mark_end();
  inner_.synchronize();
}

TimedDevice::TimedDevice(Device& inner) : inner_(inner) { streams_.emplace_back(inner.compute(), "", recorder_); }

RankTimeline TimedDevice::finish_step() {
  if (!recorder_) fail<Bug>("no step is being timed");
  RankTimeline timeline = recorder_->read();
  recorder_.reset();
  return timeline;
}

void TimedDevice::begin_range(const char* name) {
  inner_.begin_range(name);
  if (recorder_) recorder_->open(inner_.compute(), {Span::Kind::work, name});
}

void TimedDevice::end_range() {
  if (recorder_) recorder_->close(inner_.compute());
  inner_.end_range();
}

Stream& TimedDevice::add_stream(std::string name) {
  Stream& stream = inner_.add_stream(name);
  return streams_.emplace_back(stream, std::move(name), recorder_);
}

}  // namespace braid
