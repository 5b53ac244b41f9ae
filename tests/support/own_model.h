#pragma once

#include "tests/support/training.h"

namespace braid::test {

/// A configuration without a model or data, for a task: samples of 5 tokens, under plain SGD.
Config bare(std::string_view overrides = "");

/// 11 samples with 3 features a token. Sample i has i % 5 masked tokens, and 5 classes or, with `labels`, 2 labels.
std::shared_ptr<const Dataset> noise_samples(bool labels, uint64_t seed = 0);
/// The first of those as a batch.
Batch batch_of(const Dataset& dataset, int64_t samples, bool labels);

/// Built-in layers around one that has no parameters and mixes tokens, unless it is `tokenwise`. Operators alone
/// compute it.
Task classifier_task(bool tokenwise = false);
/// The same layers before a head with a kernel of its own, for the CPU.
Task regression_task();

}  // namespace braid::test
