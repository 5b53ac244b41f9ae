#include <braid/comm/channel.h>

#include <utility>

#include "comm/local.h"

namespace braid {
namespace {

thread_local std::function<std::string()> describe_purpose;

}  // namespace

Channel::Purpose::Purpose(std::function<std::string()> describe)
    : outer_(std::exchange(describe_purpose, std::move(describe))) {}

Channel::Purpose::~Purpose() { describe_purpose = std::move(outer_); }

// A group of one has nothing to overlap, so it is spared a stream, events and a library's communicator. Callers
// need not tell it apart.
Channel::Channel(Device& device, Transport& transport, const Group& group)
    : compute_(device.compute()),
      stream_(group.members.size() > 1 ? device.add_stream(group.name) : compute_),
      communicator_(group.members.size() > 1 ? transport.connect(group) : make_solo_transport()->connect(group)) {}

template <class Call>
Event Channel::start(const Call& call) {
  const bool overlaps = &stream_ != &compute_;
  if (overlaps) {
    stream_.wait(compute_.record());
    communicator_->set_purpose(describe_purpose ? describe_purpose() : "");
  }
  call();
  return overlaps ? stream_.record() : nullptr;
}

Event Channel::all_reduce(Tensor data) {
  return start([&] { communicator_->all_reduce(stream_, data); });
}

Event Channel::reduce_scatter(Tensor data) {
  return start([&] { communicator_->reduce_scatter(stream_, data); });
}

Event Channel::all_gather(Tensor whole, Tensor part) {
  return start([&] { communicator_->all_gather(stream_, whole, part); });
}

Event Channel::exchange(std::span<const Transfer> transfers) {
  return start([&] { communicator_->exchange(stream_, transfers); });
}

Event Channel::all_to_all(std::span<const Transfer> transfers) {
  return start([&] { communicator_->all_to_all(stream_, transfers); });
}

void Channel::await(const Event& event) {
  if (event) compute_.wait(event);
}

}  // namespace braid
