#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace braid::test {

using Files = std::map<std::string, std::string>;
using Names = std::vector<std::string>;

/// The hub's HTTP interface on two loopback ports. Like the real one, it lists in pages, sends a small file by way of a
/// relative redirect, and a large one by way of another host, its storage.
class MockHub {
 public:
  /// Files of this size and more are stored under LFS.
  static constexpr size_t large = 1000;

  struct Request {
    bool at_storage = false;
    std::string method;
    std::string target;
    std::map<std::string, std::string> headers;  ///< By names in lower case.
    std::string file;                            ///< The one whose content is asked for, after any redirect.
  };
  struct Reply {
    int status = 200;
    std::map<std::string, std::string> headers;
    std::string body;
    size_t sent = std::string::npos;  ///< The connection ends after this much of the body.
    bool hangs_up = false;            ///< It ends before any answer.
  };

  MockHub();
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub();

  const std::string& url() const { return urls_[0]; }
  const std::string& storage_url() const { return urls_[1]; }

  /// Moves a revision of owner/name or datasets/owner/name to a new commit, and returns that.
  std::string publish(const std::string& repository, const Files& files, const std::string& revision = "main");
  /// Lets `change` alter each later reply, one at a time.
  void amend(std::function<void(const Request&, Reply&)> change);
  /// Returns the requests since the last call of this or of take_downloads().
  std::vector<Request> take_requests();
  /// The same as the sorted names of the files that were sent.
  Names take_downloads();

 private:
  struct Repository {
    std::map<std::string, std::string> revisions;
    std::map<std::string, Files> commits;
  };

  void serve(int connection, bool at_storage);
  Reply answer(Request& request) const;
  Reply list(const Files& files, const std::string& target) const;

  std::vector<int> listeners_;
  std::vector<std::string> urls_;
  std::mutex mutex_;
  std::map<std::string, Repository> repositories_;
  std::function<void(const Request&, Reply&)> change_;
  std::vector<Request> requests_;
  std::vector<std::thread> threads_;
};

/// What names this content in the cache.
std::string etag_of(const std::string& content);

/// Points this process and its children at a mock and an empty cache, whatever the user has set.
class HubTest : public testing::Test {
 protected:
  HubTest();
  ~HubTest() override;

  /// Until the test ends. Without a value, it unsets the variable.
  void set(const std::string& variable, const std::optional<std::string>& value);
  std::filesystem::path cache() const { return folder_ / "home/hub"; }

  TemporaryFolder folder_;
  MockHub hub_;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

}  // namespace braid::test
