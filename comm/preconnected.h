#pragma once

#include <vector>

#include "comm/local.h"

namespace braid {

/// Connects the groups of a rehearsal at once, and hands each out when the real run asks for it. So they can be checked
/// before they are used, and a library takes its buffers before the arena takes what is left.
class PreconnectedTransport final : public Transport {
 public:
  struct Link {
    GroupUse use;
    std::unique_ptr<Communicator> communicator;  ///< Null once it has been handed out.
  };

  /// Collective over each of the groups in turn.
  PreconnectedTransport(std::unique_ptr<Transport> inner, const std::deque<GroupUse>& uses);

  const std::vector<Link>& links() const { return links_; }

  /// Waits for no other rank. The group must be one of the rehearsal's.
  std::unique_ptr<Communicator> connect(const Group& group) override;
  std::string description() const override { return inner_->description(); }
  int64_t bytes_sent() const override { return inner_->bytes_sent(); }

 private:
  std::unique_ptr<Transport> inner_;
  std::vector<Link> links_;
};

}  // namespace braid
