#include "tools/launch/roster.h"

#include <algorithm>

#include <fmt/core.h>

#include "tools/launch/node.h"

namespace braid {
namespace {

using Type = Note::Type;

// A follower that is cut off gives up this much sooner than the leader, so its ranks are dead when the others go on.
constexpr Seconds fencing_margin{1};
constexpr Seconds farewell_timeout{2};

bool is_loopback(const std::string& address) { return address.starts_with("127.") || address == "::1"; }

}  // namespace

std::string Roster::Follower::name() const { return fmt::format("node {} ({})", node, host); }

void Roster::Follower::release(const Failure& outcome) {
  if (std::exchange(state, State::released) != State::released) line.send(Note::of(Type::finish, outcome));
}

Roster::Roster(const LaunchOptions& options, std::optional<Listener> listener) : options_(options) {
  if (listener) gate_.emplace(std::move(*listener));
}

std::vector<pollfd> Roster::events() const {
  std::vector<pollfd> events = gate_ ? gate_->events() : std::vector<pollfd>();
  for (const Follower& follower : followers_) events.push_back(follower.line.event());
  return events;
}

Roster::News Roster::serve() {
  News news;
  if (!gate_) return news;
  for (Connection& connection : gate_->admit()) {
    followers_.push_back({Line(std::move(connection), options_.cluster.node_timeout + fencing_margin)});
  }
  for (Follower& follower : followers_) {
    try {
      follower.line.tend();
      while (const std::optional<Note> note = follower.line.next()) hear(follower, *note, news);
    } catch (const std::exception&) {
      follower.line.close();  // whatever speaks there is no launcher
    }
  }
  followers_.remove_if([&](Follower& follower) {
    const std::optional<std::string> loss = follower.line.loss();
    if (loss && follower.state == Follower::State::working) {
      news.losses.push_back(
          {follower.first_rank, follower.ranks, fmt::format("{} was lost: {}", follower.name(), *loss)});
    }
    return loss.has_value();
  });
  return news;
}

void Roster::hear(Follower& follower, const Note& note, News& news) {
  const bool working = follower.state == Follower::State::working;
  if (note.type == Type::join) {
    admit(follower, note);
  } else if (note.type == Type::ended && working) {
    news.endings.push_back({note.number(0), static_cast<Keeper::Ending::Kind>(note.number(1)), note.number(2)});
  } else if (note.type == Type::idle && working) {
    follower.state = Follower::State::idle;
  } else if (note.type == Type::leaving && working) {
    follower.leaving = true;
    news.signals.push_back(note.number(0));
  } else if (note.type == Type::leaving && !follower.leaving) {
    follower.release(ended_by(note.number(0)));
  }
}

void Roster::admit(Follower& follower, const Note& join) {
  const ClusterOptions& cluster = options_.cluster;
  const auto refuse = [&](const std::string& reason) { follower.release(job_failure(reason, 2)); };
  const int node_rank = join.number(1);
  if (join.number(2) != cluster.min_nodes || join.number(3) != cluster.max_nodes) {
    return refuse(fmt::format("--nnodes is {}:{} here, but {}:{} on the leading node", join.number(2), join.number(3),
                              cluster.min_nodes, cluster.max_nodes));
  }
  for (Follower& other : followers_) {
    if (other.token == join.texts.at(1)) {
      other.line.close();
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

int Roster::nodes() const {
  return std::min(options_.cluster.max_nodes,
                  1 + static_cast<int>(std::ranges::count_if(followers_, &Follower::available)));
}

bool Roster::can_grow() const { return nodes() > 1 + std::ranges::count_if(followers_, &Follower::member); }

std::string Roster::own_address() const {
  std::string address = "127.0.0.1";
  for (const Follower& follower : followers_) {
    if (!follower.available()) continue;
    if (!options_.cluster.local_address.empty()) return options_.cluster.local_address;
    if (is_loopback(address)) address = local_address(follower.line.socket());
  }
  return address;
}

std::string Roster::name_of_rank(int rank) const {
  for (const Follower& follower : followers_) {
    if (follower.member() && follower.first_rank <= rank && rank < follower.first_rank + follower.ranks) {
      return fmt::format("rank {} on {}", rank, follower.name());
    }
  }
  return gate_ && rank < options_.ranks ? fmt::format("rank {} on node 0 ({})", rank, host_name())
                                        : fmt::format("rank {}", rank);
}

void Roster::choose_members(Round& round) {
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

void Roster::start(Round round) {
  for (Follower& follower : followers_) {
    round.node = follower.node;
    round.first_rank = follower.first_rank;
    if (follower.member()) follower.line.send(Note::of(round));
  }
}

void Roster::tell_members(const Note& note) {
  for (Follower& follower : followers_) {
    if (follower.member()) follower.line.send(note);
  }
}

bool Roster::idle() const { return std::ranges::count(followers_, Follower::State::working, &Follower::state) == 0; }

bool Roster::release_leavers(const Failure& outcome) {
  bool any = false;
  for (Follower& follower : followers_) {
    if (!follower.leaving || !follower.member()) continue;
    follower.release(outcome);
    any = true;
  }
  return any;
}

// A socket that is closed with input unread drops its output, so the followers close first.
void Roster::finish(const Failure& outcome) {
  for (Stopwatch wait; !followers_.empty() && wait.elapsed() < farewell_timeout; serve()) {
    for (Follower& follower : followers_) follower.release(outcome);
    std::vector<pollfd> awaited = events();
    wait_for_events(awaited, heartbeat_period);
  }
}

}  // namespace braid
