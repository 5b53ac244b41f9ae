#include "comm/preconnected.h"

#include <algorithm>

#include "core/check.h"

namespace braid {

PreconnectedTransport::PreconnectedTransport(std::unique_ptr<Transport> inner, const std::deque<GroupUse>& uses)
    : inner_(std::move(inner)) {
  links_.reserve(uses.size());
  for (const GroupUse& use : uses) links_.push_back({use, inner_->connect(use.group)});
}

std::unique_ptr<Communicator> PreconnectedTransport::connect(const Group& group) {
  const auto link = std::ranges::find_if(links_, [&](const Link& each) {
    return each.communicator && each.use.group.name == group.name && each.use.group.members == group.members;
  });
  require(link != links_.end(), "the run connects a group '{}' that its rehearsal did not", group.name);
  return std::move(link->communicator);
}

}  // namespace braid
