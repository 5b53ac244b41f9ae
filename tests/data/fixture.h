#pragma once

#include <string>
#include <vector>

#include <braid/core/error.h>
#include "data/datasets.h"
#include "tests/support/errors.h"
#include "tests/support/letter_tokenizer.h"

namespace braid::test {

using Ids = std::vector<int32_t>;

inline Ids ids_of(std::string_view text) { return {text.begin(), text.end()}; }

inline Ids operator+(Ids ids, const Ids& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

inline std::string little_endian(int64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

inline constexpr int32_t masked = masked_target;

struct ReadSample {
  Ids inputs;
  Ids targets;
  Ids positions;
};

class DataTest : public testing::Test {
 protected:
  Datasets open(const std::vector<std::string>& sources, int64_t seq_len, int64_t vocab = 256) {
    config_.data.train.clear();
    for (const std::string& source : sources) {
      config_.data.train.push_back(source == synthetic_source ? source : (folder_ / source).string());
    }
    config_.data.seq_len = seq_len;
    return open_datasets(config_, vocab, options_);
  }

  ReadSample read(const Dataset& dataset, int64_t index) const {
    const Ids unset(config_.data.seq_len, -7);
    ReadSample sample{unset, unset, unset};
    const Sample room{sample.inputs, sample.targets, sample.positions};
    room.clear();
    dataset.read(index, room);
    EXPECT_EQ(dataset.target_count(index), std::ssize(unset) - std::ranges::count(sample.targets, masked_target));
    return sample;
  }

  /// The whole stream of some sources, in which all but the first id are masked as targets are.
  Ids stream_of(const std::vector<std::string>& sources, int64_t vocab = 256) {
    config_.data.packing = Packing::stream;
    const int64_t targets = open(sources, 1, vocab).train->size();
    ReadSample all = read(*open(sources, targets, vocab).train, 0);
    all.targets.insert(all.targets.begin(), all.inputs.front());
    return all.targets;
  }

  std::string text_of(const std::vector<std::string>& sources) {
    const Ids ids = stream_of(sources);
    return {ids.begin(), ids.end()};
  }

  void use_letters() { config_.data.tokenizer = write_letter_tokenizer(folder_); }

  testing::AssertionResult refused(const std::string& source, std::initializer_list<std::string_view> parts,
                                   int64_t vocab = 256) {
    return throws<DataError>([&] { open({source}, 2, vocab); }, parts);
  }

  TemporaryFolder folder_;
  DataOptions options_;
  Config config_{.data = {.shuffle = false}};
};

}  // namespace braid::test
