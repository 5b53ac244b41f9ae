#include "braid/data/packing.h"

#include <deque>
#include <numeric>

#include "braid/core/check.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// A cache entry has three files: "documents" has their Ranges of tokens, sample by sample; "samples" has a Contents for
// each; and "report" has one PackingReport.
struct Contents {
  Range documents;
  int64_t targets = 0;
};

// First fit among the last few samples, which wastes little and needs no memory to speak of.
class Packer {
 public:
  Packer(const fs::path& folder, int64_t seq_len)
      : seq_len_(seq_len), documents_(folder / "documents"), samples_(folder / "samples") {}

  void add(Range tokens, int64_t targets) {
    const int64_t places = tokens.size() - 1;
    const auto has_room = [&](const OpenSample& sample) { return sample.used + places <= seq_len_; };
    if (std::ranges::none_of(open_, has_room)) {
      if (open_.size() == most_open) close_oldest();
      open_.emplace_back();
    }
    OpenSample& sample = *std::ranges::find_if(open_, has_room);
    sample.documents.push_back(tokens);
    sample.used += places;
    sample.targets += targets;
  }

  void finish() {
    while (!open_.empty()) close_oldest();
    documents_.finish();
    samples_.finish();
  }

 private:
  static constexpr size_t most_open = 64;

  struct OpenSample {
    std::vector<Range> documents;
    int64_t used = 0;
    int64_t targets = 0;
  };

  void close_oldest() {
    const OpenSample& sample = open_.front();
    written_ = {written_.end, written_.end + std::ssize(sample.documents)};
    documents_.add_bytes(std::as_bytes(std::span(sample.documents)));
    samples_.add(Contents{written_, sample.targets});
    open_.pop_front();
  }

  int64_t seq_len_;
  ArrayWriter documents_;
  ArrayWriter samples_;
  std::deque<OpenSample> open_;
  Range written_;  // the last sample's documents
};

void pack(const TokenRun& run, int64_t seq_len, const fs::path& folder, const OnDataProgress& progress) {
  Packer packer(folder, seq_len);
  PackingReport report;
  int64_t visited = 0;
  run.stream->visit_documents([&](Range whole) {
    if (++visited % 4096 == 0) progress({"packing", whole.end, run.stream->size()});
    if (!run.tokens.contains(whole.begin)) return;
    const Range kept{whole.begin, std::min(whole.end, whole.begin + seq_len + 1)};
    const int64_t targets = run.stream->count_targets({kept.begin + 1, kept.end});
    if (targets == 0) {
      ++report.left_out;
      return;
    }
    packer.add(kept, targets);
    ++report.documents;
    report.truncated += kept == whole ? 0 : 1;
    report.lost_tokens += whole.end - kept.end;
    report.inputs += kept.size() - 1;
  });
  packer.finish();
  ArrayWriter file(folder / "report");
  file.add(report);
  file.finish();
}

class PackedDataset final : public Dataset {
 public:
  PackedDataset(std::shared_ptr<const TokenStream> stream, const fs::path& entry, int64_t seq_len)
      : stream_(std::move(stream)),
        documents_(File::map(entry / "documents")),
        samples_(File::map(entry / "samples")),
        size_(samples_.size() / int64_t{sizeof(Contents)}),
        seq_len_(seq_len) {
    const int64_t documents = size_ == 0 ? 0 : contents_of(size_ - 1).documents.end;
    require_sound(documents == documents_.size() / int64_t{sizeof(Range)});
  }

  int64_t size() const override { return size_; }

  void read(int64_t index, const Sample& sample) const override {
    require(std::ssize(sample.inputs) == seq_len_, "a sample has {} tokens", seq_len_);
    std::ranges::fill(sample.targets, masked_target);
    std::ranges::fill(sample.positions, 0);  // each token of the padding is a document of its own
    for_each_document(index, [&](Range tokens, int64_t place) {
      read_predictions(*stream_, tokens, sample.inputs.subspan(place), sample.targets.subspan(place));
      const std::span positions = sample.positions.subspan(place, tokens.size() - 1);
      std::iota(positions.begin(), positions.end(), 0);
    });
  }

  int64_t target_count(int64_t sample) const override { return contents_of(sample).targets; }

 private:
  Contents contents_of(int64_t sample) const {
    return sample < size_ ? read_array<Contents>(samples_, {sample, sample + 1}).front() : Contents{};
  }

  void for_each_document(int64_t sample, const std::function<void(Range tokens, int64_t place)>& use) const {
    const Range documents = contents_of(sample).documents;
    require_sound(0 <= documents.begin && documents.begin <= documents.end && documents.size() <= seq_len_);
    int64_t place = 0;
    for (const Range tokens : read_array<Range>(documents_, documents)) {
      require_sound(0 <= tokens.begin && tokens.begin < tokens.end && tokens.end <= stream_->size() &&
                    place + tokens.size() - 1 <= seq_len_);
      use(tokens, place);
      place += tokens.size() - 1;
    }
  }

  void require_sound(bool sound) const {
    if (!sound) fail_damaged_entry(samples_.path().parent_path());
  }

  std::shared_ptr<const TokenStream> stream_;
  File documents_;
  File samples_;
  int64_t size_;
  int64_t seq_len_;
};

}  // namespace

PackedSamples pack_documents(TokenRun run, const std::string& stamp, int64_t seq_len, Cache& cache) {
  const std::string key =
      fmt::format("packing 1 of {} to {} by {}\n{}", run.tokens.begin, run.tokens.end, seq_len, stamp);
  const fs::path entry = cache.obtain("packing", key, std::bind_front(&pack, run, seq_len));
  return {std::make_unique<PackedDataset>(std::move(run.stream), entry, seq_len),
          read_array<PackingReport>(File::open(entry / "report"), {0, 1}).front()};
}

std::string describe(const PackedSamples& packed, int64_t seq_len) {
  const PackingReport& report = packed.report;
  const int64_t samples = packed.samples->size();
  std::string text = fmt::format("{} samples, {}% full, from {} documents", samples,
                                 100 * report.inputs / std::max<int64_t>(1, samples * seq_len), report.documents);
  if (report.truncated > 0) {
    text +=
        fmt::format("; {} were truncated to data.seq_len, and lost {} tokens", report.truncated, report.lost_tokens);
  }
  if (report.left_out > 0) {
    text += fmt::format("; {} more were left out, with no target within data.seq_len", report.left_out);
  }
  return text;
}

}  // namespace braid
