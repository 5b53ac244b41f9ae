#pragma once

// A run's place in each source of its training data. The global sample counter and the weights give it, so a resume
// needs no more. A branch with other weights or sources takes each source up where it was, and counts from 0 again.

#include "engine/checkpoint/checkpoint.h"
#include "engine/job/job.h"

namespace braid {

/// Makes `state` go on in the sources of `now`, which are at their starts. Those that it had keep their places,
/// wherever they are in the list, and those that `now` lacks are remembered for a later branch. Returns how many go on.
int64_t carry_over_sources(CheckpointInfo& state, std::vector<SourceRecord> now);

/// Whether both read the same sources, at any weights and in any order.
bool have_same_sources(const DataIdentity& first, const DataIdentity& second);

/// The job's training samples by the counter of `state`. Null unless they come from files.
std::unique_ptr<Dataset> placed_samples(const Job& job, const CheckpointInfo& state);

/// How often each source of a mixture has been read, its trunks included, by its name. Empty for other data.
std::map<std::string, double> count_passes(const Job& job, const CheckpointInfo& state);

/// For each source of a mixture a line of the log, with its share and its passes: so far, and by the last step.
std::vector<std::string> describe_mixture(const Job& job, const CheckpointInfo& state);

/// Such as "code 1.25, web 0.50". Of very many sources, it has those with the highest values.
std::string list_by_source(const std::map<std::string, double>& values, int decimals);

}  // namespace braid
