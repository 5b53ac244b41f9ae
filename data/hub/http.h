#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace braid::hub {

struct Response {
  int status = 0;                              ///< Zero if no answer came.
  std::map<std::string, std::string> headers;  ///< By names in lower case.
  std::string redirect;                        ///< An absolute URL, if the answer leads elsewhere.
  int64_t body_bytes = 0;                      ///< Before those that Request::on_body is given.
  std::string failure;                         ///< Why the answer is missing or was cut short, if it is.
  bool may_pass = true;                        ///< Whether that failure is worth another try.

  bool is_success() const { return status == 200 || status == 206; }
  /// Empty if it is absent.
  std::string header(const std::string& name) const;
};

/// What the callbacks throw ends the transfer, and reaches the caller.
struct Request {
  std::string url;
  std::string token;   ///< Sent as a bearer token unless it is empty.
  int64_t offset = 0;  ///< Asks for the body from this byte on.
  bool may_compress = false;
  std::chrono::seconds timeout{};  ///< Limits a silence, and not the whole transfer.
  std::function<void(const Response&, std::string_view bytes)> on_body;  ///< Only that of a success.
  std::function<void()> on_wait;                                         ///< At least about once a second.
};

/// GET requests through libcurl, which keeps connections open between them and honours the usual proxy variables. It
/// follows no redirect, since the caller decides who sees the token.
class HttpSession {
 public:
  Response get(const Request& request);

 private:
  std::shared_ptr<void> handle_;  // made for the first request
};

/// The scheme, host and port, as in https://example.org:443. Empty for anything but an HTTP or HTTPS URL.
std::string origin_of(const std::string& url);
/// The absolute URL of a `link` that was found at `base`. Empty if it is malformed.
std::string resolve_link(const std::string& base, const std::string& link);

}  // namespace braid::hub
