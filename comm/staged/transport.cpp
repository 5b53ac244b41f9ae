#include "comm/staged/transport.h"

#include <algorithm>
#include <list>
#include <vector>

#include "comm/arguments.h"
#include "comm/ucx/transport.h"

namespace braid::gpu {
namespace {

/// One communicator's pinned memory. Its calls are on one stream, so each may use all of it.
class StagingArea {
 public:
  StagingArea(Device& device, int64_t piece_bytes) : device_(device), piece_bytes_(piece_bytes) { grow(piece_bytes); }

  int64_t piece_bytes() const { return piece_bytes_; }

  /// Room for a call that is about to be queued on `stream`.
  std::byte* reserve(Stream& stream, int64_t bytes) {
    stream_ = &stream;
    if (bytes > capacity_) grow(std::max(bytes, 2 * capacity_));
    return blocks_.back().get();
  }

  /// Waits for the calls that use it.
  void drain() const {
    if (stream_ != nullptr) stream_->synchronize();
  }

 private:
  // Outgrown blocks are kept, since queued calls use them.
  void grow(int64_t bytes) {
    blocks_.push_back(device_.allocate_pinned(bytes));
    capacity_ = bytes;
  }

  Device& device_;
  int64_t piece_bytes_;
  std::vector<Memory> blocks_;
  int64_t capacity_ = 0;
  Stream* stream_ = nullptr;
};

/// Runs calls on device tensors as calls of `host` on copies in `area`.
class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Group group, std::unique_ptr<Communicator> host, StagingArea& area)
      : group_(std::move(group)), host_(std::move(host)), area_(area) {}

  int rank() const override { return host_->rank(); }
  int size() const override { return host_->size(); }

  void set_purpose(std::string_view purpose) override { host_->set_purpose(purpose); }

  void all_reduce(Stream& stream, Tensor data) override {
    require_contiguous("all_reduce", data);
    in_pieces(stream, data, 1, [&](Range piece, Tensor staged) {
      stream.download(staged.data, data.slice(piece));
      host_->all_reduce(stream, staged);
      stream.upload(data.slice(piece), staged.data);
    });
  }

  void reduce_scatter(Stream& stream, Tensor data) override {
    require_equal_parts(data, size());
    in_pieces(stream, data, size(), [&](Range piece, Tensor staged) {
      for (int member = 0; member < size(); ++member) {
        stream.download(part_of(staged, member).data, part_of(data, member).slice(piece));
      }
      host_->reduce_scatter(stream, staged);
      stream.upload(part_of(data, rank()).slice(piece), part_of(staged, rank()).data);
    });
  }

  void all_gather(Stream& stream, Tensor whole, Tensor part) override {
    require_parts_of(whole, part, size());
    const bool in_place = part.data == part_of(whole, rank()).data;
    in_pieces(stream, whole, size(), [&](Range piece, Tensor staged) {
      stream.download(part_of(staged, rank()).data, part.slice(piece));
      host_->all_gather(stream, staged, part_of(staged, rank()));
      for (int member = 0; member < size(); ++member) {
        if (in_place && member == rank()) continue;
        stream.upload(part_of(whole, member).slice(piece), part_of(staged, member).data);
      }
    });
  }

  void broadcast(Stream& stream, Tensor data, int root) override {
    require_contiguous("broadcast", data);
    require_member(group_, root);
    in_pieces(stream, data, 1, [&](Range piece, Tensor staged) {
      if (rank() == root) stream.download(staged.data, data.slice(piece));
      host_->broadcast(stream, staged, root);
      if (rank() != root) stream.upload(data.slice(piece), staged.data);
    });
  }

  void barrier(Stream& stream) override {
    area_.reserve(stream, 0);
    host_->barrier(stream);
  }

  // All at once. In pieces, one transfer would wait for another, which deadlocks if the peer makes them in turn.
  void exchange(Stream& stream, std::span<const Transfer> transfers) override {
    require_transfers(group_, transfers);
    int64_t bytes = 0;
    for (const Transfer& transfer : transfers) bytes += room_for(transfer.tensor);
    std::byte* next = area_.reserve(stream, bytes);
    std::vector<Transfer> staged;
    for (const auto& [kind, peer, tensor] : transfers) {
      staged.push_back({kind, peer, Tensor::vector(next, tensor.dtype, tensor.count())});
      if (kind == Transfer::Kind::send) stream.download(next, tensor);
      next += room_for(tensor);
    }
    host_->exchange(stream, staged);
    for (size_t index = 0; index < transfers.size(); ++index) {
      if (staged[index].kind == Transfer::Kind::receive)
        stream.upload(transfers[index].tensor, staged[index].tensor.data);
    }
  }

 private:
  static int64_t room_for(Tensor tensor) { return round_up(tensor.bytes(), Device::alignment); }

  Tensor part_of(Tensor whole, int member) const { return whole.slice(split(whole.count(), size(), member)); }

  // Goes through the equal parts of `data` side by side. Each step gets a range within a part, and pinned room for that
  // range of all parts. An empty tensor takes a step too, so that the host's transport can compare the calls.
  template <class Step>
  void in_pieces(Stream& stream, Tensor data, int parts, const Step& step) {
    const int64_t length = data.count() / parts;
    const int64_t width = parts * size_of(data.dtype);
    const int64_t most = std::max<int64_t>(area_.piece_bytes() / width, 1);
    std::byte* const memory = area_.reserve(stream, most * width);
    for (int64_t begin = 0; begin == 0 || begin < length; begin += most) {
      const Range piece{begin, std::min(begin + most, length)};
      step(piece, Tensor::vector(memory, data.dtype, parts * piece.size()));
    }
  }

  Group group_;
  std::unique_ptr<Communicator> host_;
  StagingArea& area_;
};

class StagedTransport final : public Transport {
 public:
  StagedTransport(Device& device, const World& world, StagingOptions options)
      : device_(device), options_(std::move(options)), host_(ucx::make_transport(world)) {}

  ~StagedTransport() override {
    if (std::uncaught_exceptions() > exceptions_at_start_) return;
    // Calls that are still on their streams must reach the host's transport before it closes.
    try {
      for (const StagingArea& area : areas_) area.drain();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device keeps its failure
    }
  }

  std::unique_ptr<Communicator> connect(const Group& group) override {
    StagingArea& area = areas_.emplace_back(device_, options_.piece_bytes);
    return std::make_unique<StagedCommunicator>(group, host_->connect(group), area);
  }

  std::string description() const override {
    const std::string reason = options_.reason.empty() ? "" : ", because " + options_.reason;
    return host_->description() + ", staged through pinned memory" + reason;
  }

  int64_t bytes_sent() const override { return host_->bytes_sent(); }

 private:
  Device& device_;
  StagingOptions options_;
  // After a failure a GPU still runs the queued copies, and freeing pinned memory waits for them. They in turn wait for
  // host calls, so the host's transport goes first: it fails those that have begun and refuses the rest.
  std::list<StagingArea> areas_;
  std::unique_ptr<Transport> host_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

}  // namespace

std::unique_ptr<Transport> stage_over_ucx(Device& device, const World& world, const StagingOptions& options) {
  return std::make_unique<StagedTransport>(device, world, options);
}

}  // namespace braid::gpu
