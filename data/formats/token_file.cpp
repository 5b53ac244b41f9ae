#include "data/formats/token_file.h"

#include <array>
#include <cstring>
#include <optional>

#include "core/check.h"
#include "data/formats/megatron.h"
#include "data/formats/npy.h"

namespace braid {
namespace {

constexpr int64_t scan_chunk = 1 << 16;

// llm.c's header is 256 words: magic number, version, token count and zeros.
constexpr int64_t llmc_header_bytes = 1024;
struct LlmcFormat {
  uint32_t magic;
  uint32_t version;
  IdType type;
};
constexpr std::array<LlmcFormat, 2> llmc_formats{{{20240520, 1, IdType::u16}, {20240801, 7, IdType::i32}}};

}  // namespace

bool is_llmc(std::string_view head) {
  uint32_t magic = 0;
  std::memcpy(&magic, head.data(), std::min(head.size(), sizeof magic));
  return std::ranges::count(llmc_formats, magic, &LlmcFormat::magic) > 0;
}

TokenFile::TokenFile(const InputFile& input, int64_t vocab)
    : file_(input.parts.front()), format_(input.format), vocab_(vocab), size_(input.bytes) {
  if (format_ == InputFormat::llmc) file_.read([&](const File& file) { read_llmc_header(file); });
  if (format_ == InputFormat::npy) file_.read([&](const File& file) { read_npy_header(file); });
  if (format_ == InputFormat::headerless) take_as_headerless(*input.token_type);
  if (format_ != InputFormat::megatron) return;
  const MegatronIndex index(file_.path());
  type_ = index.id_type();
  size_ = index.tokens();
}

void TokenFile::read_llmc_header(const File& file) {
  const int64_t bytes = file.size();
  const std::string name = file.path().string();
  require<DataError>(bytes >= llmc_header_bytes, "{} is truncated: it ends within its header; copy or write it again",
                     name);
  const auto [magic, version, count] = read_array<std::array<uint32_t, 3>>(file, {0, 1}).front();
  const auto format = std::ranges::find(llmc_formats, magic, &LlmcFormat::magic);
  require<DataError>(format != llmc_formats.end(), "{} changed while it was read; start again", name);
  require<DataError>(version == format->version,
                     "{} has version {}, but llm.c's magic number {} goes with version {}; write it again", name,
                     version, magic, format->version);
  header_bytes_ = llmc_header_bytes;
  type_ = format->type;
  size_ = (bytes - header_bytes_) / size_of(type_);
  // The header has room only for the count's lower 32 bits.
  if (static_cast<uint32_t>(size_) == count && (bytes - header_bytes_) % size_of(type_) == 0) return;
  const int64_t promised = header_bytes_ + count * size_of(type_);
  fail<DataError>(
      "{} is {}: its header promises {} tokens, which make {} bytes, but it has {}; {}", name,
      bytes < promised ? "truncated" : "too long", count, promised, bytes,
      bytes < promised ? "copy or write it again" : "write it again, and list files instead of joining them");
}

void TokenFile::read_npy_header(const File& file) {
  const NpyHeader header = NpyHeader::read(file);
  header_bytes_ = header.bytes;
  type_ = header.type;
  size_ = header.tokens;
  row_tokens_ = header.row_tokens;
}

// Too wide a type gives ids past the vocabulary. Too narrow a one gives valid ids, every second of them the upper half
// of a real one, so that is looked for.
void TokenFile::take_as_headerless(TokenType type) {
  constexpr int64_t least_pairs = 16;
  constexpr uint32_t largest_upper_half = 3;  // in a vocabulary of 2^18
  const std::string name = file_.path().string();
  type_ = type == TokenType::uint16 ? IdType::u16 : IdType::i32;
  require<DataError>(size_ % size_of(type_) == 0,
                     "{} has {} bytes, which is no whole number of ids of {}; check data.token_type, or copy it again",
                     name, size_, size_of(type_));
  size_ /= size_of(type_);
  if (size_ % 2 != 0 || size_ < 2 * least_pairs) return;
  const std::vector<uint32_t> ids = stored_ids({0, std::min(size_, scan_chunk)});
  std::array<size_t, 2> large{};  // at even and at odd places
  for (size_t i = 0; i < ids.size(); ++i) large[i % 2] += ids[i] > largest_upper_half ? 1 : 0;
  require<DataError>(
      large[1] > 0 || 4 * large[0] <= ids.size(),
      "{}: every second id is about 0, so its ids are wider than data.token_type says; {}", name,
      type == TokenType::uint16 ? "set it to uint32" : "save them with numpy.save, which keeps the type");
}

std::vector<uint32_t> TokenFile::stored_ids(Range tokens) const {
  std::vector<uint32_t> ids;
  file_.read([&](const File& file) { ids = read_ids(file, type_, tokens, header_bytes_); });
  return ids;
}

void TokenFile::read(int64_t first, std::span<int32_t> ids) const {
  const auto stored = stored_ids({first, first + std::ssize(ids)});
  const auto bad = std::ranges::find_if(stored, [&](uint32_t id) { return id >= vocab_; });
  if (bad != stored.end()) refuse(first + (bad - stored.begin()), *bad, std::ranges::max(stored));
  std::ranges::copy(stored, ids.begin());
}

void TokenFile::visit_documents(const DocumentVisitor& visit) const {
  if (format_ == InputFormat::text) return visit({0, size_});
  if (format_ == InputFormat::megatron) return MegatronIndex(file_.path()).visit_documents(visit);
  require<DataError>(row_tokens_.has_value(), "{} is {}, which does not mark its documents; set data.packing: stream",
                     file_.path().string(), format_ == InputFormat::llmc ? "an llm.c token file" : "one run of ids");
  for (int64_t first = 0; first < size_; first += *row_tokens_) visit({first, first + *row_tokens_});
}

void TokenFile::scan(int64_t count) const {
  if ((type_ == IdType::u8 || type_ == IdType::u16) && vocab_ >= int64_t{1} << (8 * size_of(type_))) return;
  // Goes on past the first bad id, so that the message can name a vocabulary that is large enough.
  std::optional<std::pair<int64_t, uint32_t>> bad;
  uint32_t largest = 0;
  for (const Range run : runs_of({0, std::min(count, size_)}, scan_chunk)) {
    const std::vector<uint32_t> ids = stored_ids(run);
    largest = std::max(largest, std::ranges::max(ids));
    if (bad || largest < vocab_) continue;
    const auto found = std::ranges::find_if(ids, [&](uint32_t id) { return id >= vocab_; });
    bad.emplace(run.begin + (found - ids.begin()), *found);
  }
  if (bad) refuse(bad->first, bad->second, largest);
}

void TokenFile::refuse(int64_t token, uint32_t id, uint32_t largest) const {
  const std::string remedy =
      format_ == InputFormat::text
          ? "text is read as bytes, which needs a model.vocab of 256"
          : fmt::format(
                "set model.vocab to the tokenizer's size, at least {}, or use data that was tokenized for "
                "this model",
                int64_t{largest} + 1);
  fail<DataError>("{}: id {} at token offset {} (byte {}) is past the vocabulary of {}; {}{}", file_.path().string(),
                  id, token, header_bytes_ + token * size_of(type_), vocab_,
                  format_ == InputFormat::headerless ? "check data.token_type, " : "", remedy);
}

}  // namespace braid
