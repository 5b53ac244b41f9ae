#include "tools/launch/control.h"

#include "core/check.h"

namespace braid {

ControlMessage ControlMessage::of(const Round& round) {
  return {Type::start,
          {round.number, round.restarts, round.max_restarts, round.node, round.nodes, round.first_rank, round.size,
           round.master_port},
          {round.store.text()}};
}

Round ControlMessage::round() const {
  return {number(0), number(1), number(2),
          number(3), number(4), number(5),
          number(6), number(7), StoreAddress::parse(texts.at(0))};
}

ControlMessage ControlMessage::of(Type type, const Failure& failure) {
  return {type, {failure.rank, failure.status, failure.printed_by_rank}, {failure.message}};
}

Failure ControlMessage::failure() const { return {number(0), number(1), texts.at(0), number(2) != 0}; }

// A ControlMessage travels in the frame of a store's message.
void ControlChannel::send(const ControlMessage& message) {
  connection_.send({static_cast<StoreMessage::Type>(message.type), message.numbers, message.texts});
}

void ControlChannel::poll() {
  if (since_heartbeat_.elapsed() > heartbeat_period) {
    send({ControlMessage::Type::heartbeat});
    since_heartbeat_ = {};
  }
  connection_.transfer();
  while (std::optional<StoreMessage> message = connection_.receive()) {
    since_heard_ = {};
    const auto type = static_cast<ControlMessage::Type>(message->type);
    if (type != ControlMessage::Type::heartbeat)
      unread_.push_back({type, std::move(message->numbers), std::move(message->texts)});
  }
}

std::optional<ControlMessage> ControlChannel::next() {
  if (unread_.empty()) return std::nullopt;
  ControlMessage message = std::move(unread_.front());
  unread_.pop_front();
  return message;
}

std::optional<std::string> ControlChannel::loss() {
  if (!connection_.open()) return "its launcher has ended or given up";
  if (since_heard_.elapsed() > timeout_) return fmt::format("it has been silent for {:g} s", timeout_.count());
  return std::nullopt;
}

}  // namespace braid
