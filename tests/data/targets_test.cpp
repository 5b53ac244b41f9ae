// The property that all of the data layer serves: a pass has each token that should be a target as one, exactly once.

#include <random>

#include <fmt/ranges.h>

#include "tests/data/fixture.h"

namespace braid::test {
namespace {

/// A document's ids, and the same with masked_target for each that the loss must not count.
struct Document {
  Ids ids;
  Ids targets;
  bool is_example = false;

  void add(const Ids& more, bool scored) {
    ids = ids + more;
    targets = targets + (scored ? more : Ids(more.size(), masked));
  }

  int64_t last_target() const {
    return std::find_if(targets.rbegin(), targets.rend(), [](int32_t id) { return id != masked; }).base() -
           targets.begin() - 1;
  }
};

/// Each target with the input that predicts it.
using Predictions = std::vector<std::pair<int32_t, int32_t>>;

void add_predictions(const Document& document, Range tokens, Predictions& predictions) {
  for (int64_t i = tokens.begin + 1; i < tokens.end; ++i) {
    if (document.targets[i] != masked) predictions.emplace_back(document.ids[i - 1], document.targets[i]);
  }
}

class RandomMixes : public DataTest {
 protected:
  RandomMixes() { use_letters(); }

  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }

  // Capitals, which the letter tokenizer never merges.
  std::string words(int64_t most) {
    std::string text(1 + below(most), ' ');
    for (char& letter : text) letter = static_cast<char>('A' + below(26));
    return text;
  }

  // Now and then with the BOS and the EOS spelled out.
  std::string plain_text(int64_t most, Document& document) {
    const std::string text = words(most);
    document.add(Ids{letters::bos} + ids_of(text) + Ids{letters::eos}, true);
    return below(4) == 0 ? fmt::format("<s>{}</s>", text) : text;
  }

  std::string record(Document& document) {
    const int64_t kind = below(3);
    if (kind == 0) return fmt::format(R"({{"text": "{}"}})", plain_text(150, document));
    document.is_example = true;
    if (kind == 1) {
      const std::string prompt = words(30);
      const std::string completion = words(30);
      document.add(Ids{letters::bos} + ids_of(prompt), false);
      document.add(ids_of(completion) + Ids{letters::eos}, true);
      return fmt::format(R"({{"prompt": "{}", "completion": "{}"}})", prompt, completion);
    }
    std::vector<std::string> messages;
    for (int64_t turn = 0, turns = 2 + below(3); turn < turns; ++turn) {
      const std::string role = turn % 2 == 1 ? "assistant" : "user";
      const std::string content = words(10);
      document.add(Ids{letters::turn_start} + ids_of(role + "\n"), false);
      document.add(ids_of(content) + Ids{letters::turn_end}, role == "assistant");
      document.add({'\n'}, false);
      messages.push_back(fmt::format(R"({{"role": "{}", "content": "{}"}})", role, content));
    }
    return fmt::format(R"({{"messages": [{}]}})", fmt::join(messages, ", "));
  }

  std::vector<Document> write_source(const std::string& name) {
    std::vector<Document> documents;
    for (int64_t file = 0, files = 2 + below(3); file < files; ++file) {
      if (below(3) == 0) {
        folder_.write(fmt::format("{}/{}.txt", name, file), plain_text(600, documents.emplace_back()));
        continue;
      }
      std::string lines;
      for (int64_t count = 3 + below(8); count > 0; --count) lines += record(documents.emplace_back()) + "\n";
      folder_.write(fmt::format("{}/{}.jsonl", name, file), lines);
    }
    return documents;
  }

  /// What a source must give to training and validation together, if its last `held_out` share is validation data.
  void expect(const std::vector<Document>& documents, double held_out) {
    const int64_t length = config_.data.seq_len;
    if (config_.data.packing == Packing::stream) {
      Document all;
      for (const Document& document : documents) all = {all.ids + document.ids, all.targets + document.targets};
      const int64_t size = std::ssize(all.ids);
      const int64_t border = size - std::llround(held_out * static_cast<double>(size));
      add_predictions(all, {0, border - (border - 1) % length}, expected_);
      add_predictions(all, {border, size}, expected_);
      return;
    }
    for (const Document& document : documents) {
      Range kept{0, std::ssize(document.ids)};
      if (document.is_example && document.last_target() > length) {
        ++overlong_;
        needed_ = std::max(needed_, document.last_target());
        kept.end = config_.data.overlong == Overlong::truncate ? length + 1 : 0;
      }
      add_predictions(document, kept, expected_);
    }
  }

  void collect(const Dataset& dataset, int64_t samples, Predictions& found) const {
    for (int64_t index = 0; index < samples; ++index) {
      const ReadSample sample = read(dataset, index);
      add_predictions({sample.inputs, Ids{masked} + sample.targets}, {0, config_.data.seq_len + 1}, found);
    }
  }

  std::mt19937 random_{15};
  Predictions expected_;
  int64_t overlong_ = 0;
  int64_t needed_ = 0;
};

TEST_F(RandomMixes, EachTargetIsOneExactlyOnceAPassOrTheRunIsRefused) {
  int compared = 0;
  int refusals = 0;
  for (int round = 0; round < 120; ++round) {
    SCOPED_TRACE(round);
    const std::string name = std::to_string(round);
    DataConfig& data = config_.data;
    data = {.tokenizer = data.tokenizer, .seq_len = 40 + below(50), .shuffle = below(2) == 0};
    data.packing = below(3) == 0 ? Packing::stream : Packing::documents;
    data.overlong = std::array{Overlong::error, Overlong::drop, Overlong::truncate}.at(below(3));
    expected_.clear();
    overlong_ = needed_ = 0;
    const int64_t validation = below(3);
    if (validation == 1) data.validation_fraction = 0.4;
    if (validation == 2) {
      data.validation = {folder_ / name / "scored"};  // within the training data's folder
      expect(write_source(name + "/scored"), 1);
    }
    expect(write_source(name), data.validation_fraction.value_or(0));

    if (overlong_ > 0 && data.overlong == Overlong::error) {
      EXPECT_TRUE(throws<DataError>([&] { open({name}, data.seq_len); }, {fmt::format("for {} example", overlong_),
                                                                          fmt::format("seq_len to {},", needed_)}));
      ++refusals;
      continue;
    }
    const Datasets opened = open({name}, data.seq_len);
    Predictions found;
    collect(*opened.train, opened.train->size(), found);
    if (opened.validation) collect(*opened.validation, opened.validation->size(), found);
    std::ranges::sort(found);
    std::ranges::sort(expected_);
    EXPECT_TRUE(found == expected_) << found.size() << " targets instead of " << expected_.size();
    EXPECT_EQ(opened.train_overlong.dropped + opened.train_overlong.truncated + opened.validation_overlong.dropped +
                  opened.validation_overlong.truncated,
              overlong_);
    ++compared;
  }
  EXPECT_GT(compared, 80);
  EXPECT_GT(refusals, 5);
}

}  // namespace
}  // namespace braid::test
