#include "tests/data/hub/mock_hub.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "config/spelling.h"
#include "core/check.h"

namespace braid::test {
namespace {

constexpr size_t page_size = 4;

std::string digest(const EVP_MD* kind, const std::string& bytes) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned length = 0;
  EVP_Digest(bytes.data(), bytes.size(), sum.data(), &length, kind, nullptr);
  return fmt::format("{:02x}", fmt::join(sum.begin(), sum.begin() + length, ""));
}

std::string git_id(const std::string& content) {
  return digest(EVP_sha1(), "blob " + std::to_string(content.size()) + '\0' + content);
}

std::string decoded(std::string text) {
  for (size_t at = 0; (at = text.find('%', at)) != text.npos; ++at)
    text.replace(at, 3, 1, static_cast<char>(std::stoi(text.substr(at + 1, 2), nullptr, 16)));
  return text;
}

MockHub::Reply refusal(int status, const std::string& code) { return {status, {{"X-Error-Code", code}}}; }

MockHub::Reply content_of(const std::string& content, const MockHub::Request& request) {
  if (!request.headers.contains("range")) return {.body = content};
  const size_t start = std::stoul(request.headers.at("range").substr(std::size("bytes")));
  return {206,
          {{"Content-Range", fmt::format("bytes {}-{}/{}", start, content.size() - 1, content.size())}},
          content.substr(start)};
}

}  // namespace

std::string etag_of(const std::string& content) {
  return content.size() < MockHub::large ? git_id(content) : digest(EVP_sha256(), content);
}

MockHub::MockHub() {
  for (const bool at_storage : {false, true}) {
    const int listener = listeners_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* const place = reinterpret_cast<sockaddr*>(&address);
    require(bind(listener, place, size) == 0 && listen(listener, 64) == 0 && getsockname(listener, place, &size) == 0,
            "cannot listen on loopback");
    urls_.push_back(fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port)));
    threads_.emplace_back([this, listener, at_storage] {
      for (int connection = 0; (connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)) >= 0; close(connection))
        serve(connection, at_storage);
    });
  }
}

MockHub::~MockHub() {
  for (const int listener : listeners_) shutdown(listener, SHUT_RDWR);
  for (std::thread& thread : threads_) thread.join();
  for (const int listener : listeners_) close(listener);
}

std::string MockHub::publish(const std::string& repository, const Files& files, const std::string& revision) {
  const std::lock_guard lock(mutex_);
  Repository& history = repositories_[repository];
  std::string commit = git_id(repository + std::to_string(history.commits.size()));
  history.commits[commit] = files;
  history.revisions[revision] = history.revisions[commit] = commit;
  return commit;
}

void MockHub::amend(std::function<void(const Request&, Reply&)> change) {
  const std::lock_guard lock(mutex_);
  change_ = std::move(change);
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

Names MockHub::take_downloads() {
  Names names;
  for (const Request& request : take_requests()) {
    if (request.method == "GET" && !request.file.empty()) names.push_back(request.file);
  }
  std::ranges::sort(names);
  return names;
}

// One request a connection, so that no client holds up the next.
void MockHub::serve(int connection, bool at_storage) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (recv(connection, &byte, 1, 0) != 1) return;
  }
  Request request{at_storage};
  std::istringstream lines(head);
  std::string line;
  std::getline(lines >> request.method >> request.target, line);
  for (std::string name; lines >> name && std::getline(lines >> std::ws, line, '\r');)
    request.headers[settings::lower_case(name.substr(0, name.size() - 1))] = line;

  Reply reply;
  {
    const std::lock_guard lock(mutex_);
    reply = answer(request);
    if (change_) change_(request, reply);
    requests_.push_back(request);
  }
  if (reply.hangs_up) return;
  std::string text =
      fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status, reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + (request.method == "HEAD" ? "" : reply.body.substr(0, reply.sent));
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

// Targets are [/api][/models or /datasets]/owner/name/ACTION/REVISION[/FILE][?QUERY].
MockHub::Reply MockHub::answer(Request& request) const {
  const std::string path = request.target.substr(0, request.target.find('?'));
  std::istringstream parts(path.substr(1));
  const auto next = [&](char end = '/') {
    std::string part;
    std::getline(parts, part, end);
    return decoded(part);
  };
  std::string name = next();
  if (name == "api") name = next();
  if (name == "models") name = next();
  if (name == "datasets") name += "/" + next();
  name += "/" + next();
  const std::string action = next();
  const std::string revision = next();
  const std::string file = next('\0');

  if (!repositories_.contains(name)) return {401, {{"X-Error-Message", "Invalid username or password."}}};
  const Repository& repository = repositories_.at(name);
  const auto commit = repository.revisions.find(revision.empty() ? "main" : revision);
  if (commit == repository.revisions.end()) return refusal(404, "RevisionNotFound");
  const Files& files = repository.commits.at(commit->second);
  if (action == "tree") return list(files, request.target);
  if (action != "resolve") return {.body = fmt::format(R"({{"id": "{}", "sha": "{}"}})", name, commit->second)};
  if (!files.contains(file)) return refusal(404, "EntryNotFound");

  const std::string& content = files.at(file);
  Reply reply{307, {{"Location", path + "?cached"}}};
  if (request.at_storage || request.target.ends_with("?cached")) {
    request.file = file;
    reply = content_of(content, request);
  } else if (content.size() >= large) {
    reply = {302, {{"Location", storage_url() + path + "?signature=signed"}}};
  }
  reply.headers.insert({{"X-Repo-Commit", commit->second},
                        {"X-Linked-Etag", '"' + etag_of(content) + '"'},
                        {"X-Linked-Size", std::to_string(content.size())}});
  return reply;
}

MockHub::Reply MockHub::list(const Files& files, const std::string& target) const {
  Names entries{fmt::format(R"({{"type": "directory", "oid": "{}", "size": 0, "path": "folder"}})", git_id(""))};
  for (const auto& [path, content] : files) {
    const bool is_large = content.size() >= large;
    const std::string lfs =
        fmt::format(R"(, "lfs": {{"oid": "{}", "size": {}, "pointerSize": 130}})", etag_of(content), content.size());
    entries.push_back(fmt::format(R"({{"type": "file", "path": "{}", "size": {}, "oid": "{}"{}}})", path,
                                  content.size(), git_id(is_large ? "a pointer" : content), is_large ? lfs : ""));
  }
  constexpr std::string_view cursor = "&cursor=";
  const size_t place = target.find(cursor);
  const size_t begin = place == target.npos ? 0 : std::stoul(target.substr(place + cursor.size()));
  const size_t end = std::min(begin + page_size, entries.size());
  Reply reply{.body = fmt::format("[{}]", fmt::join(entries.begin() + begin, entries.begin() + end, ", "))};
  if (end < entries.size())
    reply.headers["Link"] = fmt::format(R"(<{}{}{}{}>; rel="next")", url(), target.substr(0, place), cursor, end);
  return reply;
}

HubTest::HubTest() {
  for (const char* variable :
       {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH",
        "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"})
    set(variable, std::nullopt);
  set("HF_ENDPOINT", hub_.url());
  set("HF_HOME", folder_ / "home");
  set("no_proxy", "*");
}

HubTest::~HubTest() {
  for (const auto& [name, value] : saved_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

void HubTest::set(const std::string& variable, const std::optional<std::string>& value) {
  const char* before = std::getenv(variable.c_str());
  saved_.emplace(variable, before ? std::optional(before) : std::nullopt);
  value ? setenv(variable.c_str(), value->c_str(), 1) : unsetenv(variable.c_str());
}

}  // namespace braid::test
