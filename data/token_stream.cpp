#include "data/token_stream.h"

#include <limits>
#include <utility>

#include "core/check.h"

namespace braid {
namespace {

template <class Id>
std::vector<uint32_t> read_as(const File& file, Range range, int64_t offset) {
  std::vector<uint32_t> ids(range.size());
  std::ranges::transform(read_array<Id>(file, range, offset), ids.begin(), [](Id id) {
    return std::in_range<int32_t>(id) ? static_cast<uint32_t>(id) : std::numeric_limits<uint32_t>::max();
  });
  return ids;
}

}  // namespace

void ArrayWriter::add_bytes(std::span<const std::byte> bytes) {
  block_.insert(block_.end(), bytes.begin(), bytes.end());
  if (block_.size() >= block_bytes) write_block();
}

void ArrayWriter::finish() {
  write_block();
  file_.flush();
}

// One flush of many gigabytes at the end would look like a hang to those who wait for the file.
void ArrayWriter::write_block() {
  constexpr size_t most_unflushed = size_t{128} << 20;
  file_.append(block_);
  unflushed_ += block_.size();
  block_.clear();
  if (unflushed_ < most_unflushed) return;
  file_.flush();
  unflushed_ = 0;
}

std::vector<uint32_t> read_ids(const File& file, IdType type, Range range, int64_t offset) {
  switch (type) {
    case IdType::u8:
      return read_as<std::uint8_t>(file, range, offset);
    case IdType::i8:
      return read_as<std::int8_t>(file, range, offset);
    case IdType::u16:
      return read_as<std::uint16_t>(file, range, offset);
    case IdType::i16:
      return read_as<std::int16_t>(file, range, offset);
    case IdType::i32:
      return read_array<uint32_t>(file, range, offset);
    case IdType::i64:
      return read_as<int64_t>(file, range, offset);
  }
  fail<Bug>("there is no type of ids {}", static_cast<int>(type));
}

void JoinedStream::add(std::unique_ptr<TokenStream> part) {
  starts_.push_back(starts_.back() + part->size());
  parts_.push_back(std::move(part));
}

// `use` takes a part, its own numbers for its share of the tokens, and how many come before those.
template <class Use>
void JoinedStream::for_each_part(Range tokens, const Use& use) const {
  for (int64_t first = tokens.begin; first < tokens.end;) {
    const size_t index = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    const TokenStream& part = *parts_.at(index);
    const Range share{first, std::min(tokens.end, starts_[index + 1])};
    use(part, share.shifted(-starts_[index]), first - tokens.begin);
    first = share.end;
  }
}

void JoinedStream::read(int64_t first, std::span<int32_t> ids) const {
  for_each_part({first, first + std::ssize(ids)}, [&](const TokenStream& part, Range share, int64_t before) {
    part.read(share.begin, ids.subspan(before, share.size()));
  });
}

void JoinedStream::mask_prompts(int64_t first, std::span<int32_t> ids) const {
  for_each_part({first, first + std::ssize(ids)}, [&](const TokenStream& part, Range share, int64_t before) {
    part.mask_prompts(share.begin, ids.subspan(before, share.size()));
  });
}

int64_t JoinedStream::count_targets(Range tokens) const {
  int64_t count = 0;
  for_each_part(tokens, [&](const TokenStream& part, Range share, int64_t) { count += part.count_targets(share); });
  return count;
}

void JoinedStream::visit_documents(const DocumentVisitor& visit) const {
  for (size_t i = 0; i < parts_.size(); ++i) {
    parts_[i]->visit_documents([&](Range tokens) { visit(tokens.shifted(starts_[i])); });
  }
}

void SyntheticStream::read(int64_t first, std::span<int32_t> ids) const {
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < ids.size(); ++i) {
    const uint64_t position = first + i;
    if (i == 0 || position % 4 == 0) words = random_.words(position / 4);
    ids[i] = static_cast<int32_t>((words[position % 4] * static_cast<uint64_t>(vocab_)) >> 32);
  }
}

}  // namespace braid
