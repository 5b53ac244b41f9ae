#include "comm/ucx/call_queue.h"

#include <algorithm>

#include "comm/arguments.h"

namespace braid::ucx {

void CallQueue::push(Call call) {
  call.group = &link_.group();
  calls_.push_back(std::move(call));
}

bool CallQueue::agreed() {
  agreed_ = agreed_ || agreement_.test();
  return agreed_;
}

bool CallQueue::advance(std::deque<Call>& finished) {
  if (calls_.empty()) return false;
  if (!routine_) {
    // The first messages leave with the announcement. Until the call is agreed, nothing that arrives is looked at.
    agreement_.announce(calls_.front().intents);
    agreed_ = false;
    routine_.emplace(calls_.front().algorithm(link_));
    routine_->resume();
  } else if (!agreed()) {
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
  std::vector<int> ranks = agreed_ && routine_->awaited() ? routine_->awaited()->awaited() : agreement_.awaited();
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string Call::describe() const {
  std::vector<std::string> parts;
  for (const std::vector<Intent>& with_member : intents) {
    for (const Intent& intent : with_member) {
      if (std::ranges::count(parts, intent.describe()) == 0) parts.push_back(intent.describe());
    }
  }
  std::string text = parts.empty() ? "the transport's destructor" : parts[0];
  for (size_t index = 1; index < parts.size(); ++index) text += " and " + parts[index];
  return describe_call(text, *group, purpose);
}

}  // namespace braid::ucx
