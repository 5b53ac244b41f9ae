#include "braid/data/corpus.h"

#include "braid/data/token_file.h"
#include "braid/data/tokenize.h"

namespace braid {
namespace {

constexpr int64_t scanned_tokens = int64_t{1} << 26;

// The number must change whenever the same files would give other contents in the cache.
std::string corpus_stamp(std::span<const InputFile> files, const Encoder& encoder) {
  std::string stamp = "tokens 1 by " + encoder.stamp();
  for (const InputFile& file : files) stamp += file.stamp;
  return stamp;
}

}  // namespace

Corpus open_corpus(std::span<const InputFile> files, const Encoder& encoder, int64_t vocab, Cache& cache) {
  const auto is_read_in_place = [&](const InputFile& file) {
    return file.has_tokens() || (file.format == InputFormat::text && file.verbatim && !encoder.tokenizer());
  };
  const auto stream = std::make_shared<JoinedStream>();
  for (auto next = files.begin(); next != files.end();) {
    if (is_read_in_place(*next)) {
      auto file = std::make_unique<TokenFile>(*next++, vocab);
      file->scan(scanned_tokens - stream->size());
      stream->add(std::move(file));
      continue;
    }
    const std::span texts(next, std::find_if(next, files.end(), is_read_in_place));
    const auto build = [&](const std::filesystem::path& draft, const OnDataProgress& progress) {
      tokenize(texts, encoder, draft, progress);
    };
    stream->add(
        std::make_unique<TokenizedText>(cache.obtain("tokenizing", corpus_stamp(texts, encoder), build), vocab));
    next += std::ssize(texts);
  }
  return {stream, corpus_stamp(files, encoder)};
}

}  // namespace braid
