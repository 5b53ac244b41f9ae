#include "data/stored_ids.h"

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

}  // namespace braid
