#include "data/tokenized.h"

#include <braid/data/dataset.h>
#include "core/check.h"

namespace braid {
namespace {

using std::uint8_t;

constexpr Range bytes_with(Range bits) { return {bits.begin / 8, ceil_div(bits.end, 8)}; }

}  // namespace

TokenizedWriter::TokenizedWriter(const std::filesystem::path& folder, int64_t vocab)
    : ids_(folder / "ids"),
      ends_(folder / "ends"),
      prompts_(folder / "prompts"),
      summary_file_(folder / "summary"),
      summary_{.id_bytes = is_narrow(vocab) ? 2 : 4} {}

void TokenizedWriter::add(const Encoded& encoded) {
  if (summary_.id_type() == IdType::u16) {
    const std::vector<std::uint16_t> narrow(encoded.ids.begin(), encoded.ids.end());
    ids_.add_bytes(std::as_bytes(std::span(narrow)));
  } else {
    ids_.add_bytes(std::as_bytes(std::span(encoded.ids)));
  }
  for (const int32_t id : encoded.ids) summary_.largest_id = std::max<int64_t>(summary_.largest_id, id);
  for (const int64_t end : encoded.ends) ends_.add(summary_.tokens + end);

  const int64_t shift = summary_.tokens % 8;
  std::vector<uint8_t> bits{open_bits_};
  bits.resize((shift + encoded.ids.size()) / 8 + 1);
  for (const Range prompt : encoded.prompts) {
    for (int64_t bit = prompt.begin + shift; bit < prompt.end + shift; ++bit) bits[bit / 8] |= 1 << bit % 8;
    summary_.prompt_tokens += prompt.size();
  }
  open_bits_ = bits.back();
  prompts_.add_bytes(std::as_bytes(std::span(bits).first(bits.size() - 1)));
  summary_.tokens += std::ssize(encoded.ids);
  summary_.documents += encoded.documents;
}

TokenizedSummary TokenizedWriter::finish() {
  prompts_.add(open_bits_);
  summary_file_.add(summary_);
  for (ArrayWriter* file : {&ids_, &ends_, &prompts_, &summary_file_}) file->finish();
  return summary_;
}

TokenizedText::TokenizedText(Cache& cache, const std::filesystem::path& entry, int64_t vocab)
    : ids_(cache.open(entry / "ids")),
      ends_(cache.open(entry / "ends")),
      prompts_(cache.open(entry / "prompts")),
      summary_(read_array<TokenizedSummary>(File::open(entry / "summary"), {0, 1}).front()) {
  require_sound(ids_.size() / size_of(summary_.id_type()) == summary_.tokens &&
                ends_.size() / 8 == summary_.documents.total() && prompts_.size() == summary_.tokens / 8 + 1);
  require<DataError>(
      summary_.largest_id < vocab,
      "the data gives id {}, which is past the vocabulary of {}; use the model's own tokenizer, or for a "
      "new model leave model.vocab out",
      summary_.largest_id, vocab);
}

void TokenizedText::read(int64_t first, std::span<int32_t> ids) const {
  std::vector<uint32_t> stored;
  ids_.read([&](const File& file) { stored = read_ids(file, summary_.id_type(), {first, first + std::ssize(ids)}); });
  require_sound(std::ranges::all_of(stored, [&](uint32_t id) { return id <= summary_.largest_id; }));
  std::ranges::copy(stored, ids.begin());
}

void TokenizedText::mask_prompts(int64_t first, std::span<int32_t> ids) const {
  if (summary_.prompt_tokens == 0) return;
  const auto bits = read_array<uint8_t>(prompts_, bytes_with({first, first + std::ssize(ids)}));
  for (size_t i = 0, bit = first % 8; i < ids.size(); ++i, ++bit) {
    if ((bits[bit / 8] >> bit % 8 & 1) != 0) ids[i] = masked_target;
  }
}

int64_t TokenizedText::count_targets(Range tokens) const {
  int64_t count = tokens.size();
  if (summary_.prompt_tokens == 0 || count == 0) return count;
  auto bits = read_array<uint8_t>(prompts_, bytes_with(tokens));
  bits.front() &= 0xFF << tokens.begin % 8;
  bits.back() &= 0xFF >> (round_up(tokens.end, 8) - tokens.end);
  for (const uint8_t byte : bits) count -= std::popcount(byte);
  return count;
}

void TokenizedText::visit_documents(const DocumentVisitor& visit) const {
  ends_.read([&](const File& file) {
    const int64_t documents = summary_.documents.total();
    ArrayCursor<int64_t> ends(file, documents);
    for (int64_t i = 0, begin = 0; i < documents; begin = ends.at(i++)) {
      require_sound(begin < ends.at(i) && ends.at(i) <= size());
      visit({begin, ends.at(i)});
    }
  });
}

void TokenizedText::require_sound(bool sound) const {
  if (!sound) fail_damaged_entry(ids_.path().parent_path());
}

}  // namespace braid
