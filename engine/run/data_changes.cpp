#include "engine/run/data_changes.h"

#include <sstream>

#include <braid/core/text.h>
#include "core/check.h"
#include "core/checksum.h"
#include "engine/run/patient_barrier.h"

namespace braid {
namespace {

int64_t probes_of(const Job& job) {
  constexpr int64_t probed_tokens = int64_t{1} << 24;
  constexpr int64_t probed_of_a_task = 64;  // which may take long to make each
  return std::min(job.data.train->size(),
                  job.task.train ? probed_of_a_task : ceil_div(probed_tokens, job.format.length));
}

std::string fingerprint(const Job& job) {
  const Dataset& data = *job.data.train;
  const int64_t probes = probes_of(job);
  Checksum checksum;
  SampleStorage storage(job.format);
  for (int64_t probe = 0; probe < probes; ++probe) {
    const Sample sample = storage.read(data, split(data.size(), probes, probe).begin);
    checksum.add(std::as_bytes(sample.inputs));
    checksum.add(std::as_bytes(sample.targets));
    if (job.packs_documents()) checksum.add(std::as_bytes(sample.positions));
    checksum.add(std::as_bytes(sample.features));
    checksum.add(std::as_bytes(sample.labels));
  }
  return fmt::format("{} samples with checksum {}", data.size(), checksum.text());
}

std::vector<FileIdentity> hash_files(const Job& job, const World& world, const OnDataProgress& progress) {
  const std::vector<WatchedFile>& files = job.data.train_files;
  std::string checksums;
  PatientBarrier hashed(world, "hashing the data");
  if (world.rank() == 0) {
    const auto report = [&](const DataProgress& hashing) {
      if (progress) progress(hashing);
      hashed.keep_waiting();
    };
    const std::vector<FileIdentity> known = job.origin ? job.origin->data_files : std::vector<FileIdentity>{};
    for (const FileIdentity& file : identify_files(files, known, report)) checksums += file.checksum + "\n";
  }
  hashed.arrive();
  std::istringstream lines(world.all_gather("identifying the data", checksums).front());
  std::vector<FileIdentity> identities;
  for (const WatchedFile& file : files)
    lines >> identities.emplace_back(FileIdentity{file.path(), file.size(), file.modified_ns()}).checksum;
  return identities;
}

}  // namespace

DataIdentity identify_data(const Job& job, const World& world, const OnDataProgress& progress) {
  if (!job.data.train) return {"the program's batches"};
  if (job.has_synthetic_data()) return {std::string(synthetic_source)};
  DataIdentity identity{world.all_gather("identifying the data", world.rank() == 0 ? fingerprint(job) : "").front()};
  // One pass over a weighted mixture may leave out most of a source.
  if (probes_of(job) < job.data.train->size() || !job.config.data.train_weights.empty())
    identity.files = hash_files(job, world, progress);
  return identity;
}

std::string describe_change(const DataIdentity& before, const DataIdentity& now) {
  if (before.samples.empty()) return "";
  if (before.samples != now.samples) return fmt::format("it was {} and is now {}", before.samples, now.samples);
  if (before.files.empty() || now.files.empty()) return "";
  if (before.files.size() != now.files.size())
    return fmt::format("it was {} and is now {}", counted(std::ssize(before.files), "file"), now.files.size());
  const auto changed =
      std::ranges::mismatch(before.files, now.files, {}, &FileIdentity::checksum, &FileIdentity::checksum).in2;
  return changed == now.files.end() ? "" : changed->path.string() + " has other content";
}

ReadAhead::ReadAhead(const Job& job, const Dataset& data, int rank)
    : job_(job), data_(data), replica_(job.layout.coordinates(rank).data) {}

void ReadAhead::fetch(Range batch) {
  batch_ = {};
  target_counts_.clear();
  samples_.clear();
  const size_t length = job_.format.length;
  for (int64_t index = batch.begin; index < batch.end; ++index) {
    target_counts_.push_back(target_count(index));
    if ((index - batch.begin) / job_.config.train.micro_batch % job_.layout.data != replica_) continue;
    std::vector<int32_t> ids(3 * length);
    const Sample sample{{ids.data(), length}, {ids.data() + length, length}, {ids.data() + 2 * length, length}};
    sample.clear();
    read(index, sample);
    samples_.emplace(index, std::move(ids));
  }
  batch_ = batch;
}

void ReadAhead::read(int64_t index, const Sample& sample) const {
  if (const auto kept = samples_.find(index); kept != samples_.end()) {
    auto ids = kept->second.begin();
    for (const std::span<int32_t> part : {sample.inputs, sample.targets, sample.positions})
      ids = std::ranges::copy_n(ids, std::ssize(part), part.begin()).in;
    return;
  }
  try {
    data_.read(index, sample);
  } catch (const DataChanged& error) {
    change_ = error.what();
    sample.clear();
    std::ranges::fill(sample.targets, masked_target);
  }
}

int64_t ReadAhead::target_count(int64_t index) const {
  if (batch_.contains(index)) return target_counts_[index - batch_.begin];
  try {
    return data_.target_count(index);
  } catch (const DataChanged& error) {
    change_ = error.what();
    return 0;
  }
}

}  // namespace braid
