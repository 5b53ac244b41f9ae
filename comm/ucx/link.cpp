#include "comm/ucx/link.h"

#include "core/check.h"

namespace braid::ucx {

bool Batch::test(Worker& worker) {
  std::erase_if(requests_, [&](const Entry& entry) {
    const std::optional<std::string_view> result = worker.test(entry.request);
    if (result && !result->empty()) fail<CommError>("a transfer with rank {} failed: {}", entry.rank, *result);
    return result.has_value();
  });
  return requests_.empty();
}

std::vector<int> Batch::awaited() const {
  std::vector<int> ranks;
  ranks.reserve(requests_.size());
  for (const Entry& entry : requests_) ranks.push_back(entry.rank);
  return ranks;
}

Link::Link(Worker& worker, Group group, int rank, std::vector<uint32_t> contexts, std::atomic<int64_t>& bytes_sent)
    : worker_(worker), group_(std::move(group)), rank_(rank), contexts_(std::move(contexts)), bytes_sent_(bytes_sent) {
  for (int distance = 1; distance < size(); ++distance) peers_.push_back((rank + distance) % size());
}

void Link::send(Batch& batch, int peer, Lane lane, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  batch.add(worker_.send(group_.members[peer], tag(rank_, peer, lane), bytes), group_.members[peer]);
  if (lane != Lane::announcements && peer != rank_) bytes_sent_ += std::ssize(bytes);
}

void Link::receive(Batch& batch, int peer, Lane lane, std::span<std::byte> bytes) {
  if (!bytes.empty()) batch.add(worker_.receive(tag(peer, rank_, lane), bytes), group_.members[peer]);
}

std::byte* Link::scratch(int64_t bytes) {
  if (std::ssize(scratch_) < bytes) scratch_ = std::vector<std::byte>(bytes);
  return scratch_.data();
}

// A receive names no sender, so the tag does.
uint64_t Link::tag(int from, int to, Lane lane) const {
  return uint64_t{contexts_[to]} << 32 | static_cast<uint64_t>(from) << 2 | static_cast<uint64_t>(lane);
}

}  // namespace braid::ucx
