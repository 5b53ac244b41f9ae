#include "engine/job/added_tokens.h"

#include <algorithm>

#include "core/check.h"
#include "io/json.h"
#include "models/family.h"

namespace braid {
namespace {

class GrownModel final : public StoredModel {
 public:
  GrownModel(std::unique_ptr<StoredModel> stored, std::vector<int32_t> ids)
      : stored_(std::move(stored)), ids_(std::move(ids)), shape_(stored_->shape()) {
    require<ConfigError>(
        ids_.front() <= shape_.vocab,
        "model.add_tokens: the model has {} ids, but its tokenizer has {} already; use the model's own", shape_.vocab,
        ids_.front());
    shape_.vocab = std::max<int64_t>(shape_.vocab, ids_.back() + 1);
  }

  const ModelShape& shape() const override { return shape_; }
  bool has_tokenizer() const override { return stored_->has_tokenizer(); }
  bool reads_bytes() const override { return stored_->reads_bytes(); }
  TokenizerInfo read_tokenizer() const override { return stored_->read_tokenizer(); }
  DType read_dtype() const override { return stored_->read_dtype(); }
  std::vector<std::string> notes() const override { return stored_->notes(); }

  void require_weights(std::span<const GlobalTensor> tensors) const override {
    std::vector<GlobalTensor> held;
    for (const GlobalTensor& tensor : tensors) held.push_back(as_stored(tensor));
    stored_->require_weights(held);
  }

  void read(const GlobalTensor& tensor, const Box& box, std::span<float> values) const override {
    const GlobalTensor held = as_stored(tensor);
    if (const Box old = box.intersect(whole(held)); old.count() > 0)
      stored_->read(held, old, values.first(old.count()));
    if (!has_row_for_each_token(tensor)) return;
    std::vector<float> mean;
    for (const int32_t id : ids_) {
      if (!box.rows.contains(id)) continue;
      if (mean.empty()) mean = mean_row(held, box.columns);
      std::ranges::copy(mean, values.begin() + (id - box.rows.begin) * box.columns.size());
    }
  }

 private:
  bool has_row_for_each_token(const GlobalTensor& tensor) const {
    return tensor.name == family_of(shape_).embedding || tensor.name == output_head_name;
  }

  GlobalTensor as_stored(GlobalTensor tensor) const {
    if (has_row_for_each_token(tensor)) tensor.rows = stored_->shape().vocab;
    return tensor;
  }

  // Each column is summed in the order of the rows, so the bits do not depend on how the layout cuts the tensor.
  std::vector<float> mean_row(const GlobalTensor& tensor, Range columns) const {
    constexpr int64_t rows_at_once = 256;
    std::vector<double> sums(columns.size());
    std::vector<float> values;
    for (const Range rows : runs_of({0, ids_.front()}, rows_at_once)) {
      values.resize(rows.size() * columns.size());
      stored_->read(tensor, {rows, columns}, values);
      for (size_t i = 0; i < values.size(); ++i) sums[i % sums.size()] += values[i];
    }
    values.clear();
    for (const double sum : sums) values.push_back(static_cast<float>(sum / ids_.front()));
    return values;
  }

  std::unique_ptr<StoredModel> stored_;
  std::vector<int32_t> ids_;
  ModelShape shape_;
};

}  // namespace

// The tokenizer may be the one that an earlier run started from, and that run's model has learnt the tokens.
std::vector<int32_t> untrained_ids(const Tokenizer& tokenizer, const StoredModel& stored) {
  std::vector<int32_t> ids = tokenizer.new_ids();
  const TokenizerInfo own = ids.empty() ? TokenizerInfo{} : stored.read_tokenizer();
  if (!own.files.contains("tokenizer.json")) return ids;
  const JsonField added = JsonField::parse(own.files.at("tokenizer.json"), "tokenizer.json")["added_tokens"];
  for (const JsonField& token : added.present() ? added.items() : std::vector<JsonField>{}) {
    std::erase_if(ids, [&](int32_t id) {
      return token["id"].integer() == id && token["content"].text() == tokenizer.name_of(id);
    });
  }
  return ids;
}

std::unique_ptr<StoredModel> with_added_tokens(std::unique_ptr<StoredModel> stored, std::vector<int32_t> ids) {
  if (ids.empty()) return stored;
  return std::make_unique<GrownModel>(std::move(stored), std::move(ids));
}

}  // namespace braid
