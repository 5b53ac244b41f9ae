#pragma once

#include <memory>

#include "data/tokenizer/tokenizer.h"
#include "engine/checkpoint/stored_model.h"

namespace braid {

/// The ids that model.add_tokens gave `tokenizer` and that `stored` has not been trained with.
std::vector<int32_t> untrained_ids(const Tokenizer& tokenizer, const StoredModel& stored);

/// The model with a row for each of `ids`, in its embedding and its head, which is the mean of the rows before them. It
/// grows unless it has rows to spare.
std::unique_ptr<StoredModel> with_added_tokens(std::unique_ptr<StoredModel> stored, std::vector<int32_t> ids);

}  // namespace braid
