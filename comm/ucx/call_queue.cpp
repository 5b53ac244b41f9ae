#include "comm/ucx/call_queue.h"

#include <algorithm>
#include <array>

#include "comm/arguments.h"
#include "core/check.h"

namespace braid::ucx {
namespace {

using Kind = Signature::Kind;

static_assert(std::has_unique_object_representations_v<Signature>, "padding would be sent uninitialised");

Kind counterpart(Kind kind) { return kind == Kind::send ? Kind::receive : kind == Kind::receive ? Kind::send : kind; }

}  // namespace

std::string Signature::describe() const {
  constexpr std::array names{"all_reduce", "reduce_scatter", "all_gather", "broadcast",
                             "barrier",    "send",           "receive",    "the transport's destructor"};
  const char* name = names.at(static_cast<size_t>(kind));
  if (kind == Kind::barrier || kind == Kind::close) return name;
  const std::string source = kind == Kind::broadcast ? fmt::format(" with root {}", root) : "";
  return fmt::format("{} of {} {}{}", name, count, name_of(dtype), source);
}

void CallMatcher::announce(const std::vector<std::vector<Signature>>& signatures) {
  for (int member = 0; member < link_.size(); ++member) {
    if (signatures[member].empty()) continue;
    Peer& peer = peers_[member];
    peer.announced = signatures[member];
    peer.announced.back().last = 1;
    for (const Signature& signature : peer.announced) {
      peer.ours.push_back(signature);
      link_.send(sends_, member, Lane::announcements, std::as_bytes(std::span(&signature, 1)));
    }
  }
}

bool CallMatcher::test() {
  bool matched = true;
  for (int member = 0; member < link_.size(); ++member) matched &= settle(member);
  return sends_.test(link_.worker()) && matched;
}

// Matches this call against the peer's calls, one after another. Either side may have signatures left for the other's
// next call. If both have, each would wait for the other for ever.
bool CallMatcher::settle(int member) {
  Peer& peer = peers_[member];
  while (!peer.ours.empty()) {
    if (!listen(member)) return false;
    for (auto ours = peer.ours.begin(); ours != peer.ours.end();) {
      const auto theirs = std::ranges::find(peer.theirs, counterpart(ours->kind), &Signature::kind);
      if (theirs == peer.theirs.end()) {
        ++ours;
        continue;
      }
      if (ours->count != theirs->count || ours->dtype != theirs->dtype || ours->root != theirs->root) {
        mismatch(member, *ours, *theirs);
      }
      peer.theirs.erase(theirs);
      ours = peer.ours.erase(ours);
    }
    if (!peer.ours.empty() && !peer.theirs.empty()) mismatch(member, peer.ours.front(), peer.theirs.front());
  }
  return true;
}

// True once `theirs` holds all that is unmatched of one call.
bool CallMatcher::listen(int member) {
  Peer& peer = peers_[member];
  while (peer.listening || peer.theirs.empty() || peer.arriving.last == 0) {
    if (!std::exchange(peer.listening, true)) {
      link_.receive(peer.arrival, member, Lane::announcements, std::as_writable_bytes(std::span(&peer.arriving, 1)));
    }
    if (!peer.arrival.test(link_.worker())) return false;
    peer.listening = false;
    peer.theirs.push_back(peer.arriving);
  }
  return true;
}

std::vector<int> CallMatcher::awaited() const {
  std::vector<int> ranks = sends_.awaited();
  for (int member = 0; member < link_.size(); ++member) {
    if (!peers_[member].ours.empty()) ranks.push_back(link_.group().members[member]);
  }
  return ranks;
}

void CallMatcher::mismatch(int member, const Signature& ours, const Signature& theirs) const {
  const Group& group = link_.group();
  fail<CommError>("ranks made different calls in group '{}': rank {} is in {}, but rank {} is in {}", group.name,
                  group.members[link_.rank()], ours.describe(), group.members[member], theirs.describe());
}

void CallQueue::push(Call call) {
  call.group = &link_.group();
  calls_.push_back(std::move(call));
}

bool CallQueue::matched() {
  matched_ = matched_ || matcher_.test();
  return matched_;
}

bool CallQueue::advance(std::deque<Call>& finished) {
  if (calls_.empty()) return false;
  if (!routine_) {
    // The first messages leave with the announcement. Until the call is matched, nothing that arrives is looked at.
    matcher_.announce(calls_.front().signatures);
    matched_ = false;
    routine_.emplace(calls_.front().algorithm(link_));
    routine_->resume();
  } else if (!matched()) {
    return false;
  } else if (Batch* const batch = routine_->awaited()) {
    if (!batch->test(link_.worker())) return false;
    routine_->resume();
  } else {
    const Completion completion = std::move(calls_.front().completion);
    routine_.reset();
    finished.push_back(std::move(calls_.front()));
    calls_.pop_front();
    completion(nullptr);
  }
  wait_ = {};
  return true;
}

void CallQueue::fail(const std::exception_ptr& failure) {
  routine_.reset();
  for (const Call& call : std::exchange(calls_, {})) call.completion(failure);
}

std::vector<int> CallQueue::awaited() const {
  if (!routine_) return {};
  std::vector<int> ranks = matched_ && routine_->awaited() ? routine_->awaited()->awaited() : matcher_.awaited();
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string Call::describe() const {
  std::vector<std::string> parts;
  for (const std::vector<Signature>& with_member : signatures) {
    for (const Signature& signature : with_member) {
      if (std::ranges::count(parts, signature.describe()) == 0) parts.push_back(signature.describe());
    }
  }
  std::string text = parts.empty() ? "the transport's destructor" : parts[0];
  for (size_t index = 1; index < parts.size(); ++index) text += " and " + parts[index];
  return describe_call(text, *group, purpose);
}

}  // namespace braid::ucx
