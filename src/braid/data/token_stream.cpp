#include "braid/data/token_stream.h"

namespace braid {

FileStream::FileStream(std::vector<TokenFile> files, int64_t vocab) : files_(std::move(files)), vocab_(vocab) {
  for (const TokenFile& file : files_) {
    file.scan(std::min(file.size(), scanned_tokens - starts_.back()), vocab_);
    starts_.push_back(starts_.back() + file.size());
  }
}

void FileStream::read(int64_t first, std::span<int32_t> ids) const {
  while (!ids.empty()) {
    const size_t index = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    const TokenFile& file = files_.at(index);
    const int64_t count = std::min<int64_t>(std::ssize(ids), starts_[index + 1] - first);
    file.read(first - starts_[index], ids.first(count), vocab_);
    first += count;
    ids = ids.subspan(count);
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
