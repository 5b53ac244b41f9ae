#pragma once

#include <deque>
#include <string>

#include <braid/core/device.h>

namespace braid::test {

/// Wraps a device, and plants a fault in it: one stream ignores the events of another.
class DeafDevice final : public Device {
 public:
  DeafDevice(std::unique_ptr<Device> inner, std::string waiter, std::string source)
      : inner_(std::move(inner)), waiter_(std::move(waiter)), source_(std::move(source)) {
    streams_.emplace_back(*this, inner_->compute(), "compute");
  }

  std::string description() const override { return inner_->description(); }
  DeviceTraits traits() const override { return inner_->traits(); }
  Memory allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  Memory allocate_pinned(int64_t bytes) override { return inner_->allocate_pinned(bytes); }
  void discard(std::byte* data, int64_t bytes) noexcept override { inner_->discard(data, bytes); }
  Stream& compute() override { return streams_.front(); }
  Stream& add_stream(std::string name) override { return streams_.emplace_back(*this, inner_->add_stream(name), name); }
  Operators& operators() override { return inner_->operators(); }

 private:
  struct NamedEvent {
    Event event;
    std::string stream;
  };

  class DeafStream final : public Stream {
   public:
    DeafStream(DeafDevice& device, Stream& inner, std::string name)
        : device_(device), inner_(inner), name_(std::move(name)) {}

    Event record() override { return std::make_shared<NamedEvent>(NamedEvent{inner_.record(), name_}); }
    void wait(const Event& event) override {
      const auto& named = *static_cast<const NamedEvent*>(event.get());
      if (name_ != device_.waiter_ || named.stream != device_.source_) inner_.wait(named.event);
    }
    void copy(Tensor to, Tensor from) override { inner_.copy(to, from); }
    void upload(Tensor to, const void* from) override { inner_.upload(to, from); }
    void download(void* to, Tensor from) override { inner_.download(to, from); }
    void call_host(HostCall call) override { inner_.call_host(std::move(call)); }
    // All streams, so that the fault gives wrong numbers rather than leaving a peer waiting.
    void synchronize() override {
      for (DeafStream& other : device_.streams_) {
        if (&other != this) inner_.wait(other.inner_.record());
      }
      inner_.synchronize();
    }

   private:
    DeafDevice& device_;
    Stream& inner_;
    std::string name_;
  };

  std::unique_ptr<Device> inner_;
  std::string waiter_;
  std::string source_;
  std::deque<DeafStream> streams_;
};

}  // namespace braid::test
