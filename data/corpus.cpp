#include "data/corpus.h"

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include <braid/core/host.h>
#include <braid/core/text.h>
#include "core/check.h"
#include "data/formats/json_lines.h"
#include "data/formats/token_file.h"
#include "io/text_file.h"

namespace braid {
namespace {

constexpr int64_t passage_bytes = 256 << 10;
constexpr int64_t huge_passage_bytes = 16 << 20;  // only one of these is under way at a time

/// Runs tasks on threads, and hands their results to the caller's thread in the order of the tasks. Only a few for each
/// thread are under way, which bounds the memory.
template <class Result>
class OrderedWorkers {
 public:
  OrderedWorkers(int threads, std::function<void(Result)> take) : take_(std::move(take)) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// Like finish(), it throws what an earlier task threw.
  void add(std::packaged_task<Result()> task) {
    if (results_.size() >= 3 * threads_.size()) take_oldest();
    results_.push_back(task.get_future());
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(task));
    added_.notify_one();
  }

  void finish() {
    while (!results_.empty()) take_oldest();
  }

 private:
  void take_oldest() {
    take_(results_.front().get());
    results_.pop_front();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (added_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
      std::packaged_task<Result()> task = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::function<void(Result)> take_;
  std::deque<std::future<Result>> results_;
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<std::packaged_task<Result()>> waiting_;  // under the mutex
  std::vector<std::jthread> threads_;                 // last, so that they end first
};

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

constexpr int64_t scanned_tokens = int64_t{1} << 26;

// The number must change whenever the same files would give other contents in the cache.
std::string corpus_stamp(std::span<const InputFile> files, const Encoder& encoder) {
  std::string stamp = "tokens 3 by " + encoder.stamp();
  for (const InputFile& file : files) stamp += file.stamp;
  return stamp;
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
