#include <fmt/core.h>

#include "comm/store/handshake.h"
#include "tools/launch/control.h"
#include "tools/launch/node.h"

namespace braid {
namespace {

using Type = ControlMessage::Type;

// Signals are not read during an attempt to connect.
constexpr Seconds attempt_timeout{2};

class Follower {
 public:
  Follower(Node& node, StoreAddress address)
      : node_(node), cluster_(node.options().cluster), address_(std::move(address)) {}

  Failure run() {
    for (;;) {
      if (const std::optional<Failure> failure = connect()) return *failure;
      const std::optional<Failure> outcome = serve_leader();
      node_.kill_ranks();
      if (outcome) return *outcome;
      if (const std::optional<int> signal = node_.stop_signal()) return ended_by(*signal);
      const std::string loss =
          fmt::format("the leading node at {} was lost: {}", address_.endpoint(), channel_->loss().value_or(""));
      if (!may_rejoin_) return job_failure(loss);
      channel_.reset();
      node_.log(fmt::format("{}. This node is idle, and tries to join again for {:g} s", loss,
                            cluster_.join_timeout.count()));
    }
  }

 private:
  std::optional<Failure> connect() {
    const auto start = std::chrono::steady_clock::now();
    for (bool first = true; !channel_; first = false) {
      if (node_.next_signal()) return ended_by(*node_.stop_signal());
      try {
        channel_.emplace(connect_authenticated(address_, attempt_timeout), cluster_.node_timeout);
      } catch (const AuthenticationError& refusal) {
        return job_failure(fmt::format("{}. All nodes need the same --rdzv-id too", refusal.what()), 2);
      } catch (const CommError& error) {
        if (std::chrono::steady_clock::now() - start > cluster_.join_timeout) {
          return job_failure(
              fmt::format("no leading node was found in {:g} s: {}", cluster_.join_timeout.count(), error.what()));
        }
        if (first) node_.log(fmt::format("waiting for the leading node: {}", error.what()));
      }
    }
    channel_->send({Type::join,
                    {node_.options().ranks, cluster_.node_rank.value_or(-1), cluster_.min_nodes, cluster_.max_nodes},
                    {host_name(), token_}});
    return std::nullopt;
  }

  // Returns nothing if the leader is lost.
  std::optional<Failure> serve_leader() {
    for (;; node_.sleep({channel_->event()})) {
      // Signals come first: Ctrl-C also kills the ranks, which is then no failure of theirs.
      while (const std::optional<Signal> signal = node_.next_signal()) {
        channel_->send({Type::leaving, {signal->number}});
        node_.signal_ranks(*signal);
      }
      if (node_.impatient()) return ended_by(SIGINT);
      while (const std::optional<Subreaper::Exit> ended = node_.next_exit()) {
        channel_->send({Type::ended, {ended->rank, static_cast<int>(ended->kind), ended->code}});
      }
      channel_->poll();
      while (const std::optional<ControlMessage> message = channel_->next()) {
        if (message->type == Type::finish) return message->failure();
        handle(*message);
      }
      if (channel_->loss()) return std::nullopt;
    }
  }

  void handle(const ControlMessage& message) {
    if (message.type == Type::start) {
      const Round round = message.round();
      may_rejoin_ = cluster_.min_nodes < cluster_.max_nodes || round.restarts < round.max_restarts;
      node_.start(round);
      if (const std::optional<int> signal = node_.stop_signal()) node_.signal_ranks({*signal});
    } else if (message.type == Type::signal) {
      if (node_.stop_signal() != message.number(0)) node_.signal_ranks({message.number(0)});
    } else if (message.type == Type::kill) {
      node_.kill_ranks([&] { channel_->poll(); });
      channel_->send({Type::idle});
    } else if (message.type == Type::report) {
      node_.report(message.failure());
    }
  }

  Node& node_;
  const ClusterOptions& cluster_;
  StoreAddress address_;
  std::string token_ = random_id();  // tells the leader that a new channel replaces an old one
  std::optional<ControlChannel> channel_;
  bool may_rejoin_ = true;
};

}  // namespace

Failure follow(Node& node, const StoreAddress& address) { return Follower(node, address).run(); }

}  // namespace braid
