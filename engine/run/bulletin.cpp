#include "engine/run/bulletin.h"

#include <cmath>
#include <cstring>

namespace braid {

void Bulletin::add(const StepMetrics& metrics, Votes votes) {
  open_[metrics.step] = metrics;
  if (votes.stop) own_.stop = metrics.step;
  if (votes.save) own_.save = metrics.step;
}

std::vector<double> Bulletin::note_on(Range steps) const {
  std::vector note{static_cast<double>(steps.begin), static_cast<double>(own_.stop), static_cast<double>(own_.save)};
  for (int64_t step = steps.begin; step < steps.end; ++step) {
    const auto found = open_.find(step);
    note.push_back(found == open_.end() ? 0 : found->second.loss);
    note.push_back(found == open_.end() ? 0 : found->second.grad_norm);
  }
  return note;
}

// The loss is the replicas' mean, and the norm their root mean square.
void Bulletin::receive(const Averaging::Notes& notes) {
  if (notes.empty()) return;
  for (const std::vector<double>& note : notes) {
    any_ = {std::max(any_.stop, static_cast<int64_t>(note[1])), std::max(any_.save, static_cast<int64_t>(note[2]))};
  }
  const auto replicas = static_cast<double>(notes.size());
  for (int64_t place = header, step = static_cast<int64_t>(notes.front()[0]); place < std::ssize(notes.front());
       place += 2, ++step) {
    auto node = open_.extract(step);
    if (!node) continue;
    double loss = 0;
    double squares = 0;
    for (const std::vector<double>& note : notes) {
      loss += note[place];
      squares += note[place + 1] * note[place + 1];
    }
    StepMetrics& metrics = complete_.insert(std::move(node)).position->second;
    metrics.loss = loss / replicas;
    metrics.grad_norm = std::sqrt(squares / replicas);
    metrics.skipped = !std::isfinite(squares);
  }
}

void Bulletin::settle(const World& world) {
  if (open_.empty()) return;
  const std::vector<double> own = note_on({open_.begin()->first, open_.rbegin()->first + 1});
  const std::string_view bytes(reinterpret_cast<const char*>(own.data()), own.size() * sizeof(double));
  const bool speaks = std::ranges::count(first_ranks_, world.rank()) > 0;
  const std::vector<std::string> all = world.all_gather("collecting the replicas' metrics", speaks ? bytes : "");
  Averaging::Notes notes;
  for (const int rank : first_ranks_)
    std::memcpy(notes.emplace_back(own.size()).data(), all[rank].data(), std::min(all[rank].size(), bytes.size()));
  receive(notes);
}

std::optional<StepMetrics> Bulletin::take_oldest() {
  if (complete_.empty()) return std::nullopt;
  return complete_.extract(complete_.begin()).mapped();
}

StepMetrics Bulletin::take_newest() { return complete_.extract(std::prev(complete_.end())).mapped(); }

Votes Bulletin::votes() const { return {.stop = any_.stop > stopped_, .save = any_.save > saved_}; }

}  // namespace braid
