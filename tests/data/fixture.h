#pragma once

#include <string>
#include <vector>

#include "braid/core/error.h"
#include "braid/data/dataset.h"
#include "support/errors.h"
#include "support/files.h"

namespace braid::test {

using Ids = std::vector<int32_t>;

struct Sample {
  Ids inputs;
  Ids targets;
};

class DataTest : public testing::Test {
 protected:
  Datasets open(const std::vector<std::string>& sources, int64_t seq_len, int64_t vocab = 256) {
    config_.data.train.clear();
    for (const std::string& source : sources) {
      config_.data.train.push_back(source == synthetic_source ? source : (folder_ / source).string());
    }
    config_.data.seq_len = seq_len;
    return open_datasets(config_, vocab);
  }

  Sample read(const Dataset& dataset, int64_t index) const {
    Sample sample{Ids(config_.data.seq_len, -7), Ids(config_.data.seq_len, -7)};
    dataset.read(index, sample.inputs, sample.targets);
    return sample;
  }

  /// The whole stream of some sources.
  std::string text_of(const std::vector<std::string>& sources) {
    const Datasets data = open(sources, 1);
    std::string text(1, static_cast<char>(read(*data.train, 0).inputs[0]));
    for (int64_t i = 0; i < data.train->size(); ++i) text += static_cast<char>(read(*data.train, i).targets[0]);
    return text;
  }

  testing::AssertionResult refused(const std::string& source, std::initializer_list<std::string_view> parts,
                                   int64_t vocab = 256) {
    return throws<DataError>([&] { open({source}, 2, vocab); }, parts);
  }

  TemporaryFolder folder_;
  Config config_{.data = {.shuffle = false}};
};

}  // namespace braid::test
