#pragma once

#include <deque>
#include <optional>

#include <braid/comm/communicator.h>
#include "engine/telemetry/timeline.h"

namespace braid {

/// A stream of a TimedDevice.
class TimedStream final : public Stream {
 public:
  /// The compute stream has no name.
  TimedStream(Stream& inner, std::string name, std::optional<StepRecorder>& recorder)
      : inner_(inner), name_(std::move(name)), recorder_(recorder) {}

  /// Has `queue` put one call on the device's own stream. If the call may cross pipeline stages, `group_key` returns a
  /// name for the ranks that take part, and otherwise an empty one.
  template <class GroupKey, class Queue>
  void time(const char* name, int64_t bytes, const GroupKey& group_key, const Queue& queue) {
    if (!recorder_ || name_.empty()) return queue(inner_);
    const std::string ranks = group_key();
    recorder_->open(inner_,
                    {Span::Kind::call, name, name_, ranks.empty() ? "" : recorder_->next_call_id(ranks), bytes});
    queue(inner_);
    recorder_->close(inner_);
  }

  Event record() override;
  Event stamp() override { return inner_.stamp(); }
  void wait(const Event& event) override;
  void copy(Tensor to, Tensor from) override;
  void upload(Tensor to, const void* from) override;
  void download(void* to, Tensor from) override;
  void call_host(HostCall call) override;
  void synchronize() override;

 private:
  Stream& inner_;
  std::string name_;
  std::optional<StepRecorder>& recorder_;
};

/// Passes everything on to another device. During a timed step it also puts stamps around each named range, each wait
/// of the compute stream and each call on another stream. It never waits for the device.
class TimedDevice final : public Device {
 public:
  explicit TimedDevice(Device& inner);

  /// The device must be idle.
  void start_step() { recorder_.emplace(inner_); }
  /// The step ended with the compute stream's last synchronize(), which had waited for all other streams.
  RankTimeline finish_step();

  std::string description() const override { return inner_.description(); }
  DeviceTraits traits() const override { return inner_.traits(); }
  Memory allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  Memory allocate_pinned(int64_t bytes) override { return inner_.allocate_pinned(bytes); }
  void claim(std::byte* data, int64_t bytes) override { inner_.claim(data, bytes); }
  void discard(std::byte* data, int64_t bytes) noexcept override { inner_.discard(data, bytes); }
  double seconds_between(const Event& earlier, const Event& later) override {
    return inner_.seconds_between(earlier, later);
  }
  void begin_range(const char* name) override;
  void end_range() override;
  Stream& compute() override { return streams_.front(); }
  Stream& add_stream(std::string name) override;
  Operators& operators() override { return inner_.operators(); }

 private:
  Device& inner_;
  std::optional<StepRecorder> recorder_;
  std::deque<TimedStream> streams_;
};

/// Passes everything on to another transport, for the streams of a TimedDevice.
class TimedTransport final : public Transport {
 public:
  explicit TimedTransport(Transport& inner) : inner_(inner) {}

  std::unique_ptr<Communicator> connect(const Group& group) override;
  std::string description() const override { return inner_.description(); }
  int64_t bytes_sent() const override { return inner_.bytes_sent(); }

 private:
  Transport& inner_;
};

}  // namespace braid
