// Braid's side of tokenizer_speed.py.
//
//     tokenizer_speed TOKENIZER FILE          encodes the documents that zero bytes separate, on OpenMP's threads
//     tokenizer_speed TOKENIZER FILE COPIES   encodes that many copies of the file as one document

#include <chrono>
#include <cstdio>
#include <numeric>

#include <fmt/core.h>

#include <braid/telemetry/metrics.h>
#include "core/check.h"
#include "data/tokenizer/tokenizer.h"
#include "io/file.h"

namespace {

using braid::Tokenizer;

int64_t sum_of(std::span<const int32_t> ids) { return std::accumulate(ids.begin(), ids.end(), int64_t{0}); }

int64_t encode_documents(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<std::string_view> documents;
  for (size_t at = 0; at < text.size(); at += documents.back().size() + 1) {
    documents.push_back(text.substr(at, text.find('\0', at) - at));
  }
  int64_t sum = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : sum)
  for (const std::string_view document : documents) {
    std::vector<int32_t> ids;
    tokenizer.encode(document, ids);
    sum += sum_of(ids);
  }
  return sum;
}

int64_t encode_stream(const Tokenizer& tokenizer, std::string_view text, int64_t copies) {
  int64_t sum = 0;
  tokenizer.encode([&] { return copies-- > 0 ? text : ""; }, [&](std::span<const int32_t> ids) { sum += sum_of(ids); });
  return sum;
}

}  // namespace

int main(int count, char** arguments) try {
  braid::require<braid::ConfigError>(count == 3 || count == 4, "usage: tokenizer_speed TOKENIZER FILE [COPIES]");
  const Tokenizer tokenizer = Tokenizer::load(arguments[1]);
  const std::string text = braid::File::open(arguments[2]).read_all();
  braid::require<braid::DataError>(!text.empty(), "{} is empty", arguments[2]);

  const auto start = std::chrono::steady_clock::now();
  const int64_t sum =
      count == 3 ? encode_documents(tokenizer, text) : encode_stream(tokenizer, text, std::stoll(arguments[3]));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  fmt::print("{} {} {}\n", time.count(), sum, braid::peak_rss_bytes());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return braid::exit_status(error);
}
