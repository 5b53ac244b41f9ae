#include "comm/descriptor.h"

#include <cerrno>
#include <system_error>

#include <sys/eventfd.h>
#include <unistd.h>

#include "core/check.h"

namespace braid {

Descriptor::Descriptor(int result, std::string_view action) : number_(result) { check_system(result, action); }

void Descriptor::close() {
  if (number_ >= 0) ::close(std::exchange(number_, -1));
}

void check_system(long result, std::string_view action) {
  if (result < 0) fail<CommError>("cannot {}: {}", action, std::generic_category().message(errno));
}

void wait_for_events(std::span<pollfd> events, Seconds limit) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec time{whole.count(), std::chrono::floor<std::chrono::nanoseconds>(limit - whole).count()};
  for (pollfd& event : events) event.revents = 0;
  ppoll(events.data(), events.size(), &time, nullptr);
}

Doorbell::Doorbell() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an event descriptor") {}

void Doorbell::ring() const { eventfd_write(descriptor_.get(), 1); }

void Doorbell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(descriptor_.get(), &rings);
}

}  // namespace braid
