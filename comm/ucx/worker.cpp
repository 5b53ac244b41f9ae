#include "comm/ucx/worker.h"

#include <cstdlib>
#include <mutex>

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include "comm/ucx/settings.h"
#include "core/check.h"

namespace braid::ucx {
namespace {

constexpr ucp_request_param_t no_options{};
constexpr ucp_request_param_t host_memory{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                          .memory_type = UCS_MEMORY_TYPE_HOST};

// UCX's log handlers are the process's, and take no argument of ours.
thread_local bool silenced = false;

ucs_log_func_rc_t filter_log(const char*, unsigned, const char*, ucs_log_level_t level,
                             const ucs_log_component_config_t*, const char*, va_list) {
  return silenced && level == UCS_LOG_LEVEL_ERROR ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

}  // namespace

void silence_errors_on_this_thread() {
  if (std::getenv("UCX_LOG_LEVEL") != nullptr) return;
  static std::once_flag installed;
  std::call_once(installed, ucs_log_push_handler, filter_log);
  silenced = true;
}

Worker::Worker(const Settings& settings) : context_(nullptr, ucp_cleanup), worker_(nullptr, ucp_worker_destroy) {
  const auto check = [&](ucs_status_t status) {
    if (status == UCS_OK) return;
    fail<CommError>("UCX cannot start with the transports '{}' ({}): check the UCX_ variables, or set UCX_TLS=tcp,self",
                    settings.at("TLS"), ucs_status_string(status));
  };
  make_shared_memory_private();
  ucp_config_t* config = nullptr;
  check(ucp_config_read(nullptr, nullptr, &config));
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config_owner(config, ucp_config_release);
  for (const auto& [name, value] : settings) check(ucp_config_modify(config, name.c_str(), value.c_str()));

  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check(ucp_init(&features, config, &context));
  context_.reset(context);

  const ucp_worker_params_t threading{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check(ucp_worker_create(context, &threading, &worker));
  worker_.reset(worker);
  check(ucp_worker_get_efd(worker, &descriptor_));
}

std::function<void()> Worker::abandon() {
  return [worker = worker_.release(), context = context_.release()] {
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
  };
}

std::string Worker::version() { return ucp_get_version_string(); }

std::string Worker::address() const {
  ucp_address_t* address = nullptr;
  size_t length = 0;
  const ucs_status_t status = ucp_worker_get_address(worker_.get(), &address, &length);
  require<CommError>(status == UCS_OK, "UCX has no address: {}", ucs_status_string(status));
  std::string bytes(reinterpret_cast<const char*>(address), length);
  ucp_worker_release_address(worker_.get(), address);
  return bytes;
}

void Worker::set_peers(std::vector<std::string> addresses) {
  addresses_ = std::move(addresses);
  endpoints_.resize(addresses_.size());
}

Worker::Request Worker::send(int rank, uint64_t tag, std::span<const std::byte> bytes) {
  if (endpoints_[rank] == nullptr) {
    const ucp_ep_params_t peer{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = reinterpret_cast<const ucp_address_t*>(addresses_[rank].data())};
    const ucs_status_t status = ucp_ep_create(worker_.get(), &peer, &endpoints_[rank]);
    require<CommError>(
        status == UCS_OK,
        "UCX cannot reach rank {} ({}): it has died, or UCX_TLS allows no way to it. UCX_LOG_LEVEL=warn shows more",
        rank, ucs_status_string(status));
  }
  return ucp_tag_send_nbx(endpoints_[rank], bytes.data(), bytes.size(), tag, &host_memory);
}

Worker::Request Worker::receive(uint64_t tag, std::span<std::byte> bytes) {
  return ucp_tag_recv_nbx(worker_.get(), bytes.data(), bytes.size(), tag, ~ucp_tag_t{0}, &host_memory);
}

Worker::Request Worker::disconnect(int rank) {
  if (endpoints_[rank] == nullptr) return nullptr;
  return ucp_ep_close_nbx(std::exchange(endpoints_[rank], nullptr), &no_options);
}

std::optional<std::string_view> Worker::test(Request request) {
  const bool pointer = UCS_PTR_IS_PTR(request);  // otherwise it ended at once, and is only a status
  const ucs_status_t status = pointer ? ucp_request_check_status(request) : UCS_PTR_RAW_STATUS(request);
  if (status == UCS_INPROGRESS) return std::nullopt;
  if (pointer) ucp_request_free(request);
  return status == UCS_OK ? "" : ucs_status_string(status);
}

bool Worker::progress() { return ucp_worker_progress(worker_.get()) != 0; }

bool Worker::arm() { return ucp_worker_arm(worker_.get()) == UCS_OK; }

}  // namespace braid::ucx
