#include "comm/store/secret.h"

#include <array>
#include <cerrno>
#include <cstdlib>

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/descriptor.h"
#include "core/check.h"

namespace braid {
namespace {

// Whoever has seen a handshake can try guesses against it offline.
constexpr size_t shortest_secret = 16;
constexpr size_t longest_secret_file = 4096;

std::string new_secret_line() {
  require<CommError>(sodium_init() >= 0, "cannot start libsodium");
  std::array<unsigned char, 32> bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  std::array<char, 2 * bytes.size() + 1> digits{};
  return std::string(sodium_bin2hex(digits.data(), digits.size(), bytes.data(), bytes.size())) + '\n';
}

// A link appears with its whole content and replaces nothing, on NFS too. So of the nodes that come at once, one
// wins, and all read what that one wrote.
void make_secret_file(const std::string& path) {
  const std::string line = new_secret_line();
  const std::string action = "create " + path;
  std::string draft = path + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC), action);  // with mode 600
  errno = ENOSPC;                                                    // a short write sets none
  const bool made = write(file.get(), line.data(), line.size()) == std::ssize(line) && fsync(file.get()) == 0 &&
                    (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  unlink(draft.c_str());
  require<CommError>(made, "cannot {}: {}", action, std::generic_category().message(error));
}

std::string read_secret_file(const std::string& path) {
  const std::string action = "read " + path;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), action);
  struct stat status{};
  check_system(fstat(file.get(), &status), action);
  require<CommError>(status.st_uid == geteuid(), "{} belongs to another user (uid {})", path, status.st_uid);
  require<ConfigError>((status.st_mode & (S_IRWXG | S_IRWXO)) == 0,
                       "the job's secret, {}, is open to other users (mode {:o}): delete it to get a new one, or run "
                       "chmod 600 on it if nobody can have read it",
                       path, status.st_mode & ACCESSPERMS);
  std::string text(longest_secret_file, '\0');
  const ssize_t count = read(file.get(), text.data(), text.size());
  check_system(count, action);
  text.resize(count);
  text.erase(text.find_last_not_of("\r\n") + 1);
  require<ConfigError>(text.size() >= shortest_secret,
                       "the job's secret, {}, has fewer than {} characters: delete it to get a new one", path,
                       shortest_secret);
  return text;
}

Secret secret_in_home() try {
  const char* home = std::getenv("HOME");
  require<CommError>(home != nullptr && *home == '/', "HOME names no folder to keep one in");
  const std::string path = fmt::format("{}/{}", home, secret_file);
  if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) make_secret_file(path);
  return {.value = read_secret_file(path),
          .advice = fmt::format("This node's secret is the file {0}. If the nodes share no home, copy one node's file "
                                "to all others, as with `scp -p ~/{1} NODE:`. Or set {2} to one value on all of them",
                                path, secret_file, secret_variable)};
} catch (const CommError& error) {
  fail<ConfigError>(
      "a job on several nodes needs a secret, but {}. Set HOME to a folder of your own, or set {} to one value on all "
      "nodes, as from `openssl rand -hex 32`",
      error.what(), secret_variable);
}

}  // namespace

Secret job_secret() {
  const char* given = std::getenv(secret_variable);
  if (given == nullptr || *given == '\0') return secret_in_home();
  require<ConfigError>(std::string_view(given).size() >= shortest_secret,
                       "{} has fewer than {} characters, so it could be guessed: take one from `openssl rand -hex 32`, "
                       "or unset it to use ~/{}",
                       secret_variable, shortest_secret, secret_file);
  return {.value = given,
          .advice = fmt::format("This node's secret is the variable {}, which all nodes must have with one value. Open "
                                "MPI passes it on only with -x",
                                secret_variable)};
}

}  // namespace braid
