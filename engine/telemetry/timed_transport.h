#pragma once

#include <braid/comm/communicator.h>

namespace braid {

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
