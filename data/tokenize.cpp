#include "data/tokenize.h"

#include <braid/core/host.h>
#include <braid/core/text.h>
#include "core/check.h"
#include "data/ordered_workers.h"
#include "io/text_file.h"

namespace braid {
namespace {

constexpr int64_t passage_bytes = 256 << 10;
constexpr int64_t huge_passage_bytes = 16 << 20;  // only one of these is under way at a time

// A part of a file that can be encoded by itself.
struct Passage {
  std::string text;
  int64_t first_line = 1;
  bool starts_file = true;
  bool ends_file = false;
};

// `use` also gets the offset that reading has reached. Text for bytes stays as it is when read in place.
void cut_file(const InputFile& file, const Encoder& encoder, const std::function<void(Passage, int64_t)>& use) {
  const bool records = file.format == InputFormat::records;
  TextReader reader(file.path, records || encoder.tokenizer() ? TextReader::Keep::nothing : TextReader::Keep::utf8);
  Passage passage;
  // Reads double while there is no cut, so that looking for one stays linear.
  while (reader.read(passage.text, std::max(passage_bytes, std::ssize(passage.text)))) {
    const size_t cut = records ? passage.text.rfind('\n') + 1 : encoder.last_cut(passage.text);
    if (cut == 0) {
      require<DataError>(std::ssize(passage.text) <= most_line_bytes, "{}:{}: {} is longer than {}; split it",
                         file.path.string(), passage.first_line,
                         records ? "the line" : "a stretch of text that the tokenizer takes as a whole",
                         format_bytes(most_line_bytes));
      continue;
    }
    Passage next{passage.text.substr(cut), passage.first_line, /*starts_file=*/false};
    passage.text.resize(cut);
    next.first_line += std::ranges::count(passage.text, '\n');
    use(std::exchange(passage, std::move(next)), reader.offset());
  }
  passage.ends_file = true;
  if (!passage.starts_file || !passage.text.empty()) use(std::move(passage), file.bytes);
}

Encoded encode(const Passage& passage, const InputFile& file, const Encoder& encoder, const TokenizeOptions& options) {
  Encoded encoded;
  if (file.format == InputFormat::records) {
    parse_records(passage.text, file.path, passage.first_line, [&](const Record& record) {
      if (options.check) options.check(record);
      encoder.encode(record, encoded);
    });
  } else {
    if (encoder.tokenizer()) require_utf8(passage.text, file.path, passage.first_line);
    encoder.encode(passage.text, passage.starts_file, passage.ends_file, encoded);
  }
  return encoded;
}

}  // namespace

TokenizedSummary tokenize(std::span<const InputFile> files, const Encoder& encoder, const std::filesystem::path& folder,
                          const OnDataProgress& progress, const TokenizeOptions& options) {
  int64_t total = 0;
  for (const InputFile& file : files) total += file.bytes;
  TokenizedWriter writer(folder, encoder.vocab());
  OrderedWorkers<Encoded> workers(options.threads.value_or(usable_cores()),
                                  [&](const Encoded& ids) { writer.add(ids); });
  int64_t before = 0;
  for (const InputFile& file : files) {
    cut_file(file, encoder, [&](Passage passage, int64_t offset) {
      const bool huge = std::ssize(passage.text) > huge_passage_bytes;
      workers.add(std::packaged_task<Encoded()>([&file, &encoder, &options, passage = std::move(passage)] {
        return encode(passage, file, encoder, options);
      }));
      if (huge) workers.finish();
      progress({"tokenizing", std::min(before + offset, total - 1), total});
    });
    require<DataError>(stamp_of(file.path) == file.stamp,
                       "{} changed while it was read; start again once it is complete", file.path.string());
    before += file.bytes;
  }
  workers.finish();
  const TokenizedSummary summary = writer.finish();
  progress({"tokenizing", total, total});
  return summary;
}

}  // namespace braid
