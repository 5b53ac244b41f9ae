#include "parallel/context/trade.h"

#include <utility>

namespace braid {
namespace {

int64_t total_size(std::span<const Range> ranges) {
  int64_t size = 0;
  for (const Range range : ranges) size += range.size();
  return size;
}

/// Calls `copy` for each run of columns, with where it is in `wide` and in `packed`, which has only those.
template <class Visit>
void for_each_run(Tensor wide, Tensor packed, std::span<const Range> columns, const Visit& copy) {
  Range place;
  for (const Range run : columns) {
    place = Range{0, run.size()}.shifted(place.end);
    copy(wide.slice_columns(run), packed.slice_columns(place));
  }
}

}  // namespace

std::vector<Trade::Rows> Trade::shared_rows(int holder, const Selection& selection) const {
  const int64_t length = pass_.batch.length;
  const Range held = Range{holder, holder + 1}.scaled(length);
  std::vector<Rows> rows;
  int64_t selected_before = 0;
  for (int64_t sequence = 0; sequence < pass_.batch.sequences; ++sequence) {
    for (const Range tokens : selection.tokens) {
      if (const Range both = tokens.intersect(held); !both.empty())
        rows.push_back({both.shifted(sequence * length - held.begin), both.shifted(selected_before - tokens.begin)});
      selected_before += tokens.size();
    }
  }
  return rows;
}

Buffer Trade::to_selection(Tensor by_tokens, std::span<const Selection> selections) {
  const int self = pass_.context_group->rank();
  const Selection& own = selections[self];
  Buffer selected =
      pass_.allocate(by_tokens.dtype, pass_.batch.sequences * total_size(own.tokens), total_size(own.columns));
  for (int peer = 0; peer < std::ssize(selections); ++peer) {
    const std::vector<Range>& columns = selections[peer].columns;
    for (const Rows rows : shared_rows(self, selections[peer])) {
      const Tensor packed = peer == self ? selected.slice_rows(rows.selected)
                                         : add_message(Transfer::Kind::send, peer, by_tokens.dtype, rows, columns);
      for_each_run(by_tokens.slice_rows(rows.by_tokens), packed, columns,
                   [&](Tensor from, Tensor to) { pass_.operators().convert(to, from, Write::assign); });
    }
    for (const Rows rows : peer == self ? std::vector<Rows>{} : shared_rows(peer, own))
      transfers_.push_back({Transfer::Kind::receive, peer, selected.slice_rows(rows.selected)});
  }
  return selected;
}

void Trade::to_tokens(Tensor by_tokens, Tensor selected, std::span<const Selection> selections, Write write) {
  const int self = pass_.context_group->rank();
  for (int peer = 0; peer < std::ssize(selections); ++peer) {
    const std::vector<Range>& columns = selections[peer].columns;
    for (const Rows rows : shared_rows(self, selections[peer])) {
      const Tensor packed = peer == self ? selected.slice_rows(rows.selected)
                                         : add_message(Transfer::Kind::receive, peer, selected.dtype, rows, columns);
      for_each_run(by_tokens.slice_rows(rows.by_tokens), packed, columns,
                   [&](Tensor to, Tensor from) { unpacking_.push_back({to, from, write}); });
    }
    for (const Rows rows : peer == self ? std::vector<Rows>{} : shared_rows(peer, selections[self]))
      transfers_.push_back({Transfer::Kind::send, peer, selected.slice_rows(rows.selected)});
  }
}

Tensor Trade::add_message(Transfer::Kind kind, int peer, DType dtype, Rows rows, std::span<const Range> columns) {
  const Tensor message = messages_.emplace_back(pass_.allocate(dtype, rows.selected.size(), total_size(columns)));
  transfers_.push_back({kind, peer, message});
  return message;
}

void Trade::finish() {
  Channel& group = *pass_.context_group;
  group.await(group.all_to_all(std::exchange(transfers_, {})));
  for (const auto& [to, from, write] : std::exchange(unpacking_, {})) pass_.operators().convert(to, from, write);
  messages_.clear();
}

}  // namespace braid
