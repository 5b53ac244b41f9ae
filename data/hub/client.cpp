#include "data/hub/client.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>
#include <thread>

#include "core/check.h"
#include "io/json.h"

namespace braid::hub {
namespace {

using namespace std::chrono_literals;

constexpr int most_redirects = 20;
constexpr size_t most_pages = 10'000;  // of a thousand files each
constexpr size_t most_page_bytes = 64 << 20;
constexpr int most_retries = 5;
constexpr int most_retries_unanswered = 2;  // a machine without a network should soon be told so
constexpr auto longest_pause = 10min;       // the hub's rate limits start afresh every five

/// The number that follows `label` in a header's value.
std::optional<int64_t> number_after(std::string_view text, std::string_view label) {
  const size_t place = text.find(label);
  if (place == text.npos) return std::nullopt;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data() + place + label.size(), text.data() + text.size(), number);
  return error == std::errc{} && number >= 0 ? std::optional(number) : std::nullopt;
}

/// The hub tells of its limits as in `RateLimit: "api";r=0;t=55`, with the requests and the seconds that are left.
std::optional<std::chrono::seconds> wait_asked_by(const Response& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const bool is_used_up = response.status == 429 && number_after(limit, ";r=") == 0;
  const auto seconds = is_used_up ? number_after(limit, ";t=") : number_after(response.header("retry-after"), "");
  return seconds ? std::optional(std::chrono::seconds(*seconds)) : std::nullopt;
}

bool is_passing_failure(const Response& response) {
  if (!response.failure.empty()) return response.may_pass;
  return std::ranges::count(std::array{408, 429, 500, 502, 503, 504}, response.status) > 0;
}

std::string web_path(const HubAddress& address) {
  return (address.is_dataset ? "/datasets/" : "/") + address.repository;
}

/// A server's words, made fit for a log. It may have quoted the request.
std::string fit_to_show(std::string text, const std::string& token) {
  while (!token.empty() && text.find(token) != text.npos) text.erase(text.find(token), token.size());
  std::ranges::replace_if(text, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
  return text.substr(0, 300);
}

}  // namespace

std::string next_link(std::string_view header) {
  for (size_t open = header.find('<'); open != header.npos;) {
    const size_t close = header.find('>', open);
    if (close == header.npos) break;
    const size_t next_open = header.find('<', close);
    std::string parameters(header.substr(close, next_open - close));
    std::erase_if(parameters, [](char byte) { return byte == ' ' || byte == '"' || byte == '\''; });
    if (parameters.find(";rel=next") != parameters.npos) return std::string(header.substr(open + 1, close - open - 1));
    open = next_open;
  }
  return "";
}

void Client::require_online(const HubAddress& subject) const {
  require<DataError>(!settings_.offline,
                     "{} is not in the cache at {}, and HF_HUB_OFFLINE forbids the download. Run once without it.",
                     subject.text(), settings_.cache.string());
}

std::string Client::resolve(const HubAddress& address, Retry retry) {
  const HubAddress subject = address.with_path("");
  std::string url = fmt::format("{}/revision/{}", api_url(address), percent_encoded(address.revision));
  const JsonField commit =
      JsonField::parse(read_text(subject, url, retry), subject.text() + ": the hub's answer")["sha"];
  if (!is_commit(commit.text())) commit.refuse("must be a commit");
  return commit.text();
}

Listing Client::list(const HubAddress& address, Retry retry) {
  const HubAddress subject = address.with_path("");
  const std::string source = subject.text() + ": the hub's listing";
  Listing listing;
  std::set<std::string> seen;
  for (std::string url = fmt::format("{}/tree/{}?recursive=true&expand=false", api_url(address), address.commit);
       !url.empty();) {
    require<DataError>(seen.insert(url).second && seen.size() <= most_pages, "{} has no end after {} pages", source,
                       seen.size());
    add_page(listing, read_text(subject, url, retry), source);
  }
  // A gated repository is listed for anybody. Asking for one of its files brings the reason.
  for (const auto& [path, file] : listing) {
    if (!file.is_withheld()) continue;
    const auto unverifiable = [&](int64_t /*offset*/ = 0, std::string_view /*bytes*/ = {}) {
      fail<DataError>("{} withholds the files' digests, so no download could be checked", source);
    };
    download(address.with_path(path), 0, retry, unverifiable, [&] { progress_({}); });
    unverifiable();
  }
  return listing;
}

void Client::download(const HubAddress& file, int64_t offset, Retry retry, const Sink& sink,
                      const std::function<void()>& on_wait) {
  Request asked{.url = fmt::format("{}{}/resolve/{}/{}", settings_.endpoint, web_path(file), file.commit,
                                   percent_encoded(file.path, "/")),
                .offset = offset,
                .timeout = settings_.download_timeout,
                .on_wait = on_wait};
  asked.on_body = [&](const Response& response, std::string_view bytes) {
    const auto start = response.status == 206 ? number_after(response.header("content-range"), "bytes ") : 0;
    require<Error>(start && *start <= asked.offset, "{}: the server sent another part than was asked for", file.text());
    const int64_t place = *start + response.body_bytes;
    sink(place, bytes);
    asked.offset = std::max(asked.offset, place + std::ssize(bytes));
  };
  request(file, asked, retry);
}

std::string Client::api_url(const HubAddress& address) const {
  return fmt::format("{}/api/{}/{}", settings_.endpoint, address.is_dataset ? "datasets" : "models",
                     address.repository);
}

// Replaces `url` by that of the next page, if there is one.
std::string Client::read_text(const HubAddress& subject, std::string& url, Retry retry) {
  std::string text;
  Request asked{.url = url, .may_compress = true, .timeout = settings_.lookup_timeout};
  asked.on_wait = [&] { progress_({}); };
  asked.on_body = [&](const Response& response, std::string_view bytes) {
    text.resize(response.body_bytes);  // drops what an earlier attempt left
    text += bytes;
    require<DataError>(text.size() <= most_page_bytes, "{}: the hub's answer has no end", subject.text());
  };
  const Answer answer = request(subject, asked, retry);
  const std::string link = next_link(answer.header("link"));
  url = link.empty() ? "" : resolve_link(answer.url, link);
  require<DataError>(url.empty() == link.empty(), "{}: the hub's link to its next page is malformed", subject.text());
  return text;
}

// A download moves its request's offset on, and an attempt that has got further than the last is no failure.
Client::Answer Client::request(const HubAddress& subject, Request& request, Retry retry) {
  require_online(subject);
  for (int failures = 0;;) {
    const int64_t offset = request.offset;
    Answer answer = follow(subject, request);
    if (answer.is_success() && answer.failure.empty()) return answer;
    failures = request.offset > offset ? 0 : failures + 1;
    const int unanswered = retry == Retry::always ? most_retries_unanswered : 0;
    const int allowed = retry == Retry::never ? 0 : was_answered_ ? most_retries : unanswered;
    const auto asked = wait_asked_by(answer);
    if (!is_passing_failure(answer) || failures > allowed || asked > longest_pause) refuse(subject, answer);
    if (failures == 0) continue;
    pause(asked ? *asked + settings_.retry_wait : settings_.retry_wait * std::min(1 << (failures - 1), 8));
  }
}

Client::Answer Client::follow(const HubAddress& subject, Request request) {
  const std::string home = origin_of(settings_.endpoint);
  require<ConfigError>(!home.empty(), "HF_ENDPOINT must be a URL that starts with https:// or http://");
  for (int redirects = 0; redirects <= most_redirects; ++redirects) {
    const std::string origin = origin_of(request.url);
    require<Error>(origin.starts_with("https:") || (origin.starts_with("http:") && home.starts_with("http:")),
                   "{}: the hub leads on to an address that is not HTTPS", subject.text());
    request.token = origin == home ? settings_.token : "";
    Answer answer{session_.get(request), request.url};
    was_answered_ |= answer.status != 0;
    if (answer.redirect.empty()) return answer;
    request.url = answer.redirect;
  }
  fail<Error>("{}: the hub redirects more than {} times", subject.text(), most_redirects);
}

void Client::pause(std::chrono::milliseconds wait) const {
  constexpr std::string_view task = "waiting for the hub";
  constexpr std::chrono::milliseconds tick = 100ms;
  for (std::chrono::milliseconds waited{}; waited < wait; waited += tick) {
    progress_({task, waited.count(), wait.count()});
    std::this_thread::sleep_for(std::min(tick, wait - waited));
  }
  progress_({task, wait.count(), wait.count()});
}

// Only origins are named: the rest of a URL may hold a password or a signature.
void Client::refuse(const HubAddress& subject, const Answer& answer) const {
  const std::string name = subject.text();
  std::string origin = origin_of(answer.url);
  const bool is_endpoint = origin == origin_of(settings_.endpoint);
  if (origin.ends_with(":443")) origin.resize(origin.rfind(':'));
  require<Error>(answer.failure.empty(),
                 "{} is not in the cache, and {} cannot be reached: {}. Check the network, its proxy and HF_ENDPOINT.",
                 name, origin, fit_to_show(answer.failure, settings_.token));

  const std::string code = answer.header("x-error-code");
  const std::string message = fit_to_show(answer.header("x-error-message"), settings_.token);
  const std::string said = fmt::format("{} answers {}{}", origin, answer.status, message.empty() ? "" : ": " + message);
  if (answer.status == 429) {
    const auto asked = wait_asked_by(answer);
    fail<Error>("{}: the hub limits the rate of requests ({}). Try again {}{}.", name, said,
                asked ? fmt::format("in {} s", asked->count()) : "later",
                settings_.token.empty() ? ", or set HF_TOKEN for a higher limit" : "");
  }
  const bool is_refusal = std::ranges::count(std::array{401, 403, 404}, answer.status) > 0;
  require<Error>(is_refusal && is_endpoint, "{}: {}. Try again later.", name, said);

  const std::string log_in = settings_.token.empty()
                                 ? "set HF_TOKEN to a token of yours, or run `hf auth login`"
                                 : fmt::format("see that the token in {} may read it", settings_.token_source);
  if (code == "GatedRepo") {
    fail<DataError>("{}: the repository is gated. Accept its terms at {}{}, and {}.", name, origin, web_path(subject),
                    log_in);
  }
  if (code == "RevisionNotFound")
    fail<NoSuchRevision>("{}: the repository has no such revision. Give a branch, a tag or a commit.", name);
  require<DataError>(code != "EntryNotFound", "{}: the repository has no such file", name);
  require<DataError>(!message.starts_with("Invalid credentials"),
                     "{}: the hub refuses the token in {}. Replace it with a new one, or run `hf auth login`.", name,
                     settings_.token_source);
  require<DataError>(message != "Access to this resource is disabled.", "{}: the hub has disabled the repository",
                     name);
  require<DataError>(answer.status != 403, "{}: access is forbidden ({}). If it is private, {}.", name, said, log_in);
  // The hub does not tell a private repository from a missing one.
  fail<DataError>("{} was not found ({}). Check the {}{}. If it is private, {}.", name, said,
                  subject.revision == "main" ? "name" : "revision and the name",
                  subject.is_dataset ? "" : ", which for a data set starts with hf://datasets/", log_in);
}

}  // namespace braid::hub
