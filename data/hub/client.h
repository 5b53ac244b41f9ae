#pragma once

#include <braid/core/error.h>
#include <braid/data/progress.h>
#include "config/hub_address.h"
#include "data/hub/http.h"
#include "data/hub/listing.h"
#include "data/hub/settings.h"

namespace braid::hub {

/// The repository is there, but has no such revision. Only this answer rules out what the cache remembers.
class NoSuchRevision : public DataError {
 public:
  using DataError::DataError;
};

/// When a failed request is made again. Whoever can fall back on the cache need not wait.
enum class Retry : std::uint8_t { never, if_answered, always };

/// The three things that Braid asks of the hub. It retries, follows redirects and pages, and shows the token only to
/// the endpoint's own scheme, host and port.
///
/// A refusal is a DataError that says what to do, as is any request under HF_HUB_OFFLINE. A hub that cannot be reached
/// is a plain Error.
class Client {
 public:
  /// Takes bytes that belong at `offset` of the file.
  using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

  /// `progress` gets the waits between attempts.
  Client(Settings settings, OnDataProgress progress) : settings_(std::move(settings)), progress_(std::move(progress)) {}

  /// Throws the error for something that the cache lacks under HF_HUB_OFFLINE.
  void require_online(const HubAddress& subject) const;
  /// The commit that the address's revision stands for now.
  std::string resolve(const HubAddress& address, Retry retry);
  /// All files in the commit of a pinned address.
  Listing list(const HubAddress& address, Retry retry);
  /// The file at a pinned address, from `offset` on, or from its start if the server cannot resume. `on_wait` is also
  /// called while nothing comes.
  void download(const HubAddress& file, int64_t offset, Retry retry, const Sink& sink,
                const std::function<void()>& on_wait);

 private:
  /// A response, and the URL that gave it after any redirects.
  struct Answer : Response {
    std::string url;
  };

  std::string api_url(const HubAddress& address) const;
  std::string read_text(const HubAddress& subject, std::string& url, Retry retry);
  Answer request(const HubAddress& subject, Request& request, Retry retry);
  Answer follow(const HubAddress& subject, Request request);
  void pause(std::chrono::milliseconds wait) const;
  [[noreturn]] void refuse(const HubAddress& subject, const Answer& answer) const;

  Settings settings_;
  OnDataProgress progress_;
  HttpSession session_;
  bool was_answered_ = false;
};

/// The target of rel="next" in a Link header. Empty if there is none.
std::string next_link(std::string_view header);

}  // namespace braid::hub
