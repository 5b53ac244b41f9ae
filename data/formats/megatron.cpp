#include "data/formats/megatron.h"

#include <array>
#include <limits>

#include "core/check.h"

namespace braid {
namespace {

// After the header come three arrays: each sequence's length in tokens (32 bits) and start in bytes (64 bits), and the
// documents' boundaries as sequence numbers (64 bits).
struct [[gnu::packed]] Header {
  std::array<char, 9> magic{'M', 'M', 'I', 'D', 'I', 'D', 'X', 0, 0};
  int64_t version = 1;
  IdType type = IdType::u16;
  int64_t sequences = 0;
  int64_t boundaries = 0;
};
constexpr int64_t header_bytes = sizeof(Header);
static_assert(header_bytes == 34);

constexpr int64_t starts_offset(int64_t sequences) { return header_bytes + 4 * sequences; }
constexpr int64_t boundaries_offset(int64_t sequences) { return header_bytes + 12 * sequences; }

}  // namespace

MegatronIndex::MegatronIndex(const std::filesystem::path& tokens) : file_(File::open(path_for(tokens))) {
  const int64_t bytes = file_.size();
  if (bytes < header_bytes) refuse("is truncated: it ends within its header");
  const Header header = read_array<Header>(file_, {0, 1}).front();
  if (header.magic != Header{}.magic) refuse("lacks the magic number of a Megatron index");
  if (header.version != 1) refuse(fmt::format("has version {}, not 1", int64_t{header.version}));
  id_type_ = header.type;
  const int code = static_cast<int>(id_type_);
  if (id_type_ != IdType::u16 && (code < 1 || code > 5)) refuse(fmt::format("has type {}, which is no integer", code));
  sequences_ = header.sequences;
  boundaries_ = header.boundaries;
  if (!Range{0, bytes / 12 + 1}.contains(sequences_) || !Range{0, bytes / 8 + 1}.contains(boundaries_) ||
      bytes < boundaries_offset(sequences_) + 8 * boundaries_) {
    refuse(fmt::format("is truncated: it has no room for the {} sequences of its header", sequences_));
  }

  const int64_t held = File::open(tokens).size();
  int64_t promised = 0;
  if (sequences_ > 0) {
    const Range last{sequences_ - 1, sequences_};
    const int64_t start = read_array<int64_t>(file_, last, starts_offset(sequences_)).front();
    const int64_t length = read_array<int32_t>(file_, last, header_bytes).front();
    if (!Range{0, int64_t{1} << 62}.contains(start) || start % size_of(id_type_) != 0 || length < 0) {
      refuse("is damaged in its last sequence");
    }
    promised = start + length * size_of(id_type_);
  }
  require<DataError>(held == promised, "{} is {}: its index promises {} bytes, but it has {}; copy or write both again",
                     tokens.string(), held < promised ? "truncated" : "too long", promised, held);
  tokens_ = held / size_of(id_type_);
}

void MegatronIndex::visit_documents(const DocumentVisitor& visit) const {
  ArrayCursor<int64_t> starts(file_, sequences_, starts_offset(sequences_));
  ArrayCursor<int64_t> boundaries(file_, boundaries_, boundaries_offset(sequences_));
  int64_t begin = 0;
  for (int64_t document = 1; document < boundaries_; ++document) {
    const int64_t next = boundaries.at(document);
    const int64_t end = Range{0, sequences_}.contains(next) ? starts.at(next) / size_of(id_type_) : tokens_;
    if (next < 0 || next > sequences_ || end < begin || end > tokens_) {
      refuse(fmt::format("is damaged: document {} ends before its start, or past the tokens", document - 1));
    }
    if (end > begin) visit({begin, end});
    begin = end;
  }
  if (begin < tokens_) refuse("is damaged: its documents end before the tokens do");
}

void MegatronIndex::refuse(std::string_view fault) const {
  fail<DataError>("{} {}; copy or write it again", file_.path().string(), fault);
}

void MegatronIndex::write(const std::filesystem::path& path, IdType type, const File& document_ends) {
  const int64_t count = document_ends.size() / 8;
  const auto for_each_document = [&](const DocumentVisitor& visit) {
    ArrayCursor<int64_t> ends(document_ends, count);
    for (int64_t i = 0, begin = 0; i < count; begin = ends.at(i++)) visit({begin, ends.at(i)});
  };
  ArrayWriter index(path);
  index.add(Header{.type = type, .sequences = count, .boundaries = count + 1});
  for_each_document([&](Range tokens) {
    require<DataError>(tokens.size() <= std::numeric_limits<int32_t>::max(),
                       "a document has {} tokens, which is more than Megatron's index can hold; split its file",
                       tokens.size());
    index.add(static_cast<int32_t>(tokens.size()));
  });
  for_each_document([&](Range tokens) { index.add(tokens.begin * size_of(type)); });
  for (int64_t boundary = 0; boundary <= count; ++boundary) index.add(boundary);
  index.finish();
}

}  // namespace braid
