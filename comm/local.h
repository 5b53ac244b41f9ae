#pragma once

#include <deque>
#include <memory>
#include <set>

#include <braid/comm/communicator.h>

namespace braid {

// Transports that reach no other process.

/// For groups of one rank, on any device.
std::unique_ptr<Transport> make_solo_transport();

/// A group that a rank has connected.
struct GroupUse {
  Group group;
  std::set<int> peers;  ///< The other members that it has sent to or received from, by their ranks within the group.
};

/// For the meta device: takes the place of `rank` in groups of any size, and only records its calls. If there are
/// `uses`, it lists its groups there, in the order of connecting. They must outlive it.
std::unique_ptr<Transport> make_meta_transport(int rank, std::deque<GroupUse>* uses = nullptr);

}  // namespace braid
