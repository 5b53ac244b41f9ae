#include "braid/data/token_file.h"

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <vector>

#include "braid/core/check.h"
#include "braid/core/file.h"
#include "braid/data/plain_text.h"

namespace braid {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are read without swapping bytes");

constexpr int64_t inspected_bytes = 16 << 10;
constexpr int64_t scan_chunk = 1 << 16;

// llm.c's header is 256 words: magic number, version, token count and zeros.
constexpr int64_t llmc_header_bytes = 1024;
struct LlmcFormat {
  uint32_t magic;
  uint32_t version;
  int64_t id_bytes;
};
constexpr std::array<LlmcFormat, 2> llmc_formats{{{20240520, 1, 2}, {20240801, 7, 4}}};

template <class Id>
void read_widened(const File& file, int64_t offset, std::span<uint32_t> ids) {
  std::vector<Id> stored(ids.size());
  file.read(offset, std::as_writable_bytes(std::span(stored)));
  std::ranges::copy(stored, ids.begin());
}

}  // namespace

TokenFile::TokenFile(std::filesystem::path path) : path_(std::move(path)) {
  const File file = File::open(path_);
  const int64_t bytes = file.size();
  if (bytes == 0) return;
  std::string head(std::min(bytes, inspected_bytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));

  std::array<uint32_t, 3> words{};
  std::memcpy(words.data(), head.data(), std::min(head.size(), sizeof words));
  const auto [magic, version, count] = words;
  const auto format = std::ranges::find(llmc_formats, magic, &LlmcFormat::magic);
  if (format == llmc_formats.end()) {
    require_plain_text(path_, head);
    size_ = bytes;
    return;
  }

  const std::string name = path_.string();
  require<DataError>(bytes >= llmc_header_bytes, "{} is truncated: it ends within its header; copy or write it again",
                     name);
  require<DataError>(version == format->version,
                     "{} has version {}, but llm.c's magic number {} goes with version {}; write it again", name,
                     version, magic, format->version);
  header_bytes_ = llmc_header_bytes;
  id_bytes_ = format->id_bytes;
  size_ = (bytes - header_bytes_) / id_bytes_;
  // The header has room only for the count's lower 32 bits.
  if (static_cast<uint32_t>(size_) == count && (bytes - header_bytes_) % id_bytes_ == 0) return;
  const int64_t promised = header_bytes_ + count * id_bytes_;
  fail<DataError>(
      "{} is {}: its header promises {} tokens, which make {} bytes, but it has {}; {}", name,
      bytes < promised ? "truncated" : "too long", count, promised, bytes,
      bytes < promised ? "copy or write it again" : "write it again, and list files instead of joining them");
}

void TokenFile::read(int64_t first, std::span<int32_t> ids, int64_t vocab) const {
  const std::span stored(reinterpret_cast<uint32_t*>(ids.data()), ids.size());
  read_unchecked(first, stored);
  const auto bad = std::ranges::find_if(stored, [&](uint32_t id) { return id >= vocab; });
  if (bad != stored.end()) refuse(first + (bad - stored.begin()), *bad, std::ranges::max(stored), vocab);
}

void TokenFile::scan(int64_t count, int64_t vocab) const {
  if (vocab >= int64_t{1} << (8 * id_bytes_)) return;
  // Goes on past the first bad id, so that the message can name a vocabulary that is large enough.
  std::optional<std::pair<int64_t, uint32_t>> bad;
  uint32_t largest = 0;
  std::vector<uint32_t> ids;
  for (int64_t first = 0; first < count; first += scan_chunk) {
    ids.resize(std::min(scan_chunk, count - first));
    read_unchecked(first, ids);
    largest = std::max(largest, std::ranges::max(ids));
    if (bad || largest < vocab) continue;
    const auto found = std::ranges::find_if(ids, [&](uint32_t id) { return id >= vocab; });
    bad.emplace(first + (found - ids.begin()), *found);
  }
  if (bad) refuse(bad->first, bad->second, largest, vocab);
}

void TokenFile::read_unchecked(int64_t first, std::span<uint32_t> ids) const {
  const File file = File::open(path_);
  const int64_t offset = header_bytes_ + first * id_bytes_;
  if (id_bytes_ == 1) {
    read_widened<std::uint8_t>(file, offset, ids);
  } else if (id_bytes_ == 2) {
    read_widened<std::uint16_t>(file, offset, ids);
  } else {
    file.read(offset, std::as_writable_bytes(ids));
  }
}

void TokenFile::refuse(int64_t token, uint32_t id, uint32_t largest, int64_t vocab) const {
  const std::string remedy =
      is_text() ? "text is read as bytes, which needs a model.vocab of 256"
                : fmt::format(
                      "set model.vocab to the tokenizer's size, at least {}, or use data that was tokenized for "
                      "this model",
                      int64_t{largest} + 1);
  fail<DataError>("{}: id {} at token offset {} (byte {}) is past the vocabulary of {}; {}", path_.string(), id, token,
                  header_bytes_ + token * id_bytes_, vocab, remedy);
}

}  // namespace braid
