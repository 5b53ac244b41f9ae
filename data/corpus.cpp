#include "data/corpus.h"

#include "data/formats/token_file.h"
#include "data/tokenize.h"

namespace braid {
namespace {

constexpr int64_t scanned_tokens = int64_t{1} << 26;

// The number must change whenever the same files would give other contents in the cache.
std::string corpus_stamp(std::span<const InputFile> files, const Encoder& encoder) {
  std::string stamp = "tokens 2 by " + encoder.stamp();
  for (const InputFile& file : files) stamp += file.stamp;
  return stamp;
}

}  // namespace

Corpus open_corpus(std::span<const InputFile> files, const Encoder& encoder, int64_t vocab, Cache& cache) {
  const auto is_read_in_place = [&](const InputFile& file) {
    return file.has_tokens() || (file.format == InputFormat::text && file.verbatim && !encoder.tokenizer());
  };
  const auto stream = std::make_shared<JoinedStream>();
  Corpus corpus{.stream = stream, .stamp = corpus_stamp(files, encoder)};
  for (auto next = files.begin(); next != files.end();) {
    if (is_read_in_place(*next)) {
      if (!next->has_tokens()) ++corpus.documents.texts;
      auto file = std::make_unique<TokenFile>(*next++, vocab);
      file->scan(scanned_tokens - stream->size());
      stream->add(std::move(file));
      continue;
    }
    const std::span texts(next, std::find_if(next, files.end(), is_read_in_place));
    const auto build = [&](const std::filesystem::path& draft, const OnDataProgress& progress) {
      tokenize(texts, encoder, draft, progress);
    };
    const std::filesystem::path entry = cache.obtain("tokenizing", corpus_stamp(texts, encoder), build);
    auto text = std::make_unique<TokenizedText>(cache, entry, vocab);
    corpus.documents += text->documents();
    stream->add(std::move(text));
    next += std::ssize(texts);
  }
  return corpus;
}

}  // namespace braid
