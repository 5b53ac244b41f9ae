#include "comm/staged/staged.h"

#include <list>

#include "comm/staged/staged_communicator.h"
#include "comm/ucx/transport.h"

namespace braid::gpu {
namespace {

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
    return make_staged_communicator(group, host_->connect(group), area);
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
