#include "tools/launch/membership.h"

#include <algorithm>

#include <fmt/core.h>

#include "tools/launch/node.h"

namespace braid {
namespace {

using Type = ControlMessage::Type;

// A follower that is cut off gives up this much sooner than the leader, so its ranks are dead when the others go on.
constexpr Seconds fencing_margin{1};
constexpr Seconds finish_timeout{2};

}  // namespace

std::string Membership::Follower::name() const { return fmt::format("node {} ({})", node, host); }

void Membership::Follower::release(const Failure& outcome) {
  if (std::exchange(state, State::released) != State::released) channel.send(ControlMessage::of(Type::finish, outcome));
}

Membership::Membership(const LaunchOptions& options, std::optional<Listener> listener) : options_(options) {
  if (listener) acceptor_.emplace(std::move(*listener));
}

std::vector<pollfd> Membership::events() const {
  std::vector<pollfd> events = acceptor_ ? acceptor_->events() : std::vector<pollfd>();
  for (const Follower& follower : followers_) events.push_back(follower.channel.event());
  return events;
}

Membership::Updates Membership::serve() {
  Updates updates;
  if (!acceptor_) return updates;
  for (Connection& connection : acceptor_->admit()) {
    followers_.push_back({ControlChannel(std::move(connection), options_.cluster.node_timeout + fencing_margin)});
  }
  for (Follower& follower : followers_) {
    try {
      follower.channel.poll();
      while (const std::optional<ControlMessage> message = follower.channel.next()) handle(follower, *message, updates);
    } catch (const std::exception&) {
      follower.channel.close();  // whatever speaks there is no launcher
    }
  }
  followers_.remove_if([&](Follower& follower) {
    const std::optional<std::string> loss = follower.channel.loss();
    if (loss && follower.state == Follower::State::working) {
      updates.losses.push_back(
          {follower.first_rank, follower.ranks, fmt::format("{} was lost: {}", follower.name(), *loss)});
    }
    return loss.has_value();
  });
  return updates;
}

void Membership::handle(Follower& follower, const ControlMessage& message, Updates& updates) {
  const bool working = follower.state == Follower::State::working;
  if (message.type == Type::join) {
    admit(follower, message);
  } else if (message.type == Type::ended && working) {
    updates.exits.push_back(
        {message.number(0), static_cast<Subreaper::Exit::Kind>(message.number(1)), message.number(2)});
  } else if (message.type == Type::idle && working) {
    follower.state = Follower::State::idle;
  } else if (message.type == Type::leaving && working) {
    follower.leaving = true;
    updates.signals.push_back(message.number(0));
  } else if (message.type == Type::leaving && !follower.leaving) {
    follower.release(ended_by(message.number(0)));
  }
}

void Membership::admit(Follower& follower, const ControlMessage& join) {
  const ClusterOptions& cluster = options_.cluster;
  const auto refuse = [&](const std::string& reason) { follower.release(job_failure(reason, 2)); };
  const int node_rank = join.number(1);
  if (join.number(2) != cluster.min_nodes || join.number(3) != cluster.max_nodes) {
    return refuse(fmt::format("--nnodes is {}:{} here, but {}:{} on the leading node", join.number(2), join.number(3),
                              cluster.min_nodes, cluster.max_nodes));
  }
  for (Follower& other : followers_) {
    if (other.token == join.texts.at(1)) {
      other.channel.close();
    } else if (node_rank >= 0 && other.node_rank == node_rank && other.available()) {
      return refuse(fmt::format("--node-rank {} is taken by a launcher on {}", node_rank, other.host));
    }
  }
  follower.state = Follower::State::waiting;
  follower.ranks = join.number(0);
  follower.node_rank = node_rank;
  follower.host = join.texts.at(0);
  follower.token = join.texts.at(1);
}

int Membership::nodes() const {
  return std::min(options_.cluster.max_nodes,
                  1 + static_cast<int>(std::ranges::count_if(followers_, &Follower::available)));
}

bool Membership::can_grow() const { return nodes() > 1 + std::ranges::count_if(followers_, &Follower::member); }

std::string Membership::own_address() const {
  std::string address = "127.0.0.1";
  for (const Follower& follower : followers_) {
    if (!follower.available()) continue;
    if (!options_.cluster.local_address.empty()) return options_.cluster.local_address;
    if (is_loopback(address)) address = local_address(follower.channel.socket());
  }
  return address;
}

std::string Membership::name_of_rank(int rank) const {
  for (const Follower& follower : followers_) {
    if (follower.member() && follower.first_rank <= rank && rank < follower.first_rank + follower.ranks) {
      return fmt::format("rank {} on {}", rank, follower.name());
    }
  }
  return acceptor_ && rank < options_.ranks ? fmt::format("rank {} on node 0 ({})", rank, host_name())
                                            : fmt::format("rank {}", rank);
}

void Membership::choose_members(Round& round) {
  followers_.sort([](const Follower& left, const Follower& right) { return left.node_rank < right.node_rank; });
  round.nodes = 1;
  round.size = options_.ranks;
  for (Follower& follower : followers_) {
    if (!follower.available()) continue;
    const bool fits = round.nodes < options_.cluster.max_nodes;
    follower.state = fits ? Follower::State::working : Follower::State::waiting;
    if (!fits) continue;
    follower.node = round.nodes++;
    follower.first_rank = std::exchange(round.size, round.size + follower.ranks);
  }
}

void Membership::start(Round round) {
  for (Follower& follower : followers_) {
    round.node = follower.node;
    round.first_rank = follower.first_rank;
    if (follower.member()) follower.channel.send(ControlMessage::of(round));
  }
}

void Membership::broadcast(const ControlMessage& message) {
  for (Follower& follower : followers_) {
    if (follower.member()) follower.channel.send(message);
  }
}

bool Membership::idle() const {
  return std::ranges::count(followers_, Follower::State::working, &Follower::state) == 0;
}

bool Membership::release_leavers(const Failure& outcome) {
  bool any = false;
  for (Follower& follower : followers_) {
    if (!follower.leaving || !follower.member()) continue;
    follower.release(outcome);
    any = true;
  }
  return any;
}

// A socket that is closed with input unread drops its output, so the followers close first.
void Membership::finish(const Failure& outcome) {
  for (Stopwatch wait; !followers_.empty() && wait.elapsed() < finish_timeout; serve()) {
    for (Follower& follower : followers_) follower.release(outcome);
    std::vector<pollfd> awaited = events();
    wait_for_events(awaited, heartbeat_period);
  }
}

}  // namespace braid
