#include "data/hub/http.h"

#include <cstdlib>
#include <exception>

#include <curl/curl.h>

#include "config/spelling.h"
#include "data/hub/system_library.h"

// The header wraps these in macros that count their arguments.
#undef curl_easy_getinfo
#undef curl_easy_setopt

namespace braid::hub {
namespace {

struct Curl : SystemLibrary {
  Curl() : SystemLibrary("libcurl.so.4") {
    require<Error>(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK, "libcurl cannot start");
  }

  BRAID_IMPORT(curl_global_init);
  BRAID_IMPORT(curl_free);
  BRAID_IMPORT(curl_easy_init);
  BRAID_IMPORT(curl_easy_cleanup);
  BRAID_IMPORT(curl_easy_reset);
  BRAID_IMPORT(curl_easy_setopt);
  BRAID_IMPORT(curl_easy_perform);
  BRAID_IMPORT(curl_easy_getinfo);
  BRAID_IMPORT(curl_easy_strerror);
  BRAID_IMPORT(curl_url);
  BRAID_IMPORT(curl_url_cleanup);
  BRAID_IMPORT(curl_url_set);
  BRAID_IMPORT(curl_url_get);
};

const Curl& curl() {
  static const Curl library;
  return library;
}

class Url {
 public:
  /// A relative one is resolved against what was set before.
  bool set(const std::string& text) {
    return curl().curl_url_set(handle_.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
  }

  std::string get(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    curl().curl_url_get(handle_.get(), part, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owned(text, curl().curl_free);
    return text != nullptr ? text : "";
  }

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl().curl_url(), curl().curl_url_cleanup};
};

/// One request under way. No exception may pass through libcurl, so its callbacks keep them here.
struct Transfer {
  CURL* handle;
  const Request& request;
  Response response;
  std::exception_ptr thrown;
  bool skipped_body = false;

  template <class Action>
  bool attempt(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  }

  void read_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {  // an interim answer may have come first
      long status = 0;
      curl().curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
      response = {.status = static_cast<int>(status)};
    } else if (const size_t colon = line.find(':'); colon != line.npos) {
      std::string value(line.substr(colon + 1));
      value.erase(value.find_last_not_of(" \t\r\n") + 1).erase(0, value.find_first_not_of(" \t"));
      std::string& all = response.headers[settings::lower_case(line.substr(0, colon))];
      all += all.empty() ? value : ", " + value;
    }
  }

  static size_t on_header(char* data, size_t /*one*/, size_t size, Transfer* self) {
    return self->attempt([&] { self->read_header({data, size}); }) ? size : 0;
  }

  // Reading a short unwanted body to its end keeps the connection open.
  static size_t on_body(char* data, size_t /*one*/, size_t size, Transfer* self) {
    Response& response = self->response;
    if (response.is_success()) self->attempt([&] { self->request.on_body(response, {data, size}); });
    response.body_bytes += static_cast<int64_t>(size);
    self->skipped_body = !response.is_success() && response.body_bytes > 1 << 20;
    return self->thrown || self->skipped_body ? 0 : size;
  }

  static int on_wait(Transfer* self, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*total_up*/,
                     curl_off_t /*done_up*/) {
    return self->attempt(self->request.on_wait) ? 0 : 1;
  }
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Response HttpSession::get(const Request& request) {
  if (!handle_) handle_ = {curl().curl_easy_init(), curl().curl_easy_cleanup};
  require<Error>(handle_ != nullptr, "libcurl cannot start");
  Transfer transfer{handle_.get(), request};
  const auto set = [&](CURLoption option, auto value) { curl().curl_easy_setopt(transfer.handle, option, value); };

  std::string reason(CURL_ERROR_SIZE, '\0');
  std::string authorization = "Authorization: Bearer " + request.token;
  curl_slist headers{authorization.data(), nullptr};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, "braid/" BRAID_VERSION);
  if (!request.token.empty()) set(CURLOPT_HTTPHEADER, &headers);
  if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  set(CURLOPT_ACCEPT_ENCODING, request.may_compress ? "" : "identity");
  set(CURLOPT_CONNECTTIMEOUT, long{request.timeout.count()});
  set(CURLOPT_LOW_SPEED_TIME, long{request.timeout.count()});
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_BUFFERSIZE, long{CURL_MAX_READ_SIZE});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  // The Python client takes a site's own authorities from these, and libcurl does not look at them.
  if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0') set(CURLOPT_CAINFO, file);
  if (const char* path = std::getenv("SSL_CERT_DIR"); path != nullptr && *path != '\0') set(CURLOPT_CAPATH, path);
  set(CURLOPT_ERRORBUFFER, reason.data());
  set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_wait);
  for (const CURLoption data : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) set(data, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);

  const CURLcode result = curl().curl_easy_perform(transfer.handle);
  Response& response = transfer.response;
  char* redirect = nullptr;
  curl().curl_easy_getinfo(transfer.handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  curl().curl_easy_reset(transfer.handle);  // it holds pointers into this frame
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (result != CURLE_OK && !transfer.skipped_body) {
    response.failure = reason.front() != '\0' ? reason.c_str() : curl().curl_easy_strerror(result);
    response.may_pass = result != CURLE_PEER_FAILED_VERIFICATION && result != CURLE_SSL_CACERT_BADFILE;
  }
  return std::move(response);
}

std::string origin_of(const std::string& url) {
  Url parsed;
  const std::string scheme = parsed.set(url) ? parsed.get(CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, settings::lower_case(parsed.get(CURLUPART_HOST)),
                     parsed.get(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string resolve_link(const std::string& base, const std::string& link) {
  Url url;
  return url.set(base) && url.set(link) ? url.get(CURLUPART_URL) : "";
}

}  // namespace braid::hub
