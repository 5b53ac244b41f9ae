// Addresses, the environment, and how single files get from the hub into the cache.

#include "data/hub/snapshot.h"
#include "io/folders.h"
#include "tests/data/hub/mock_hub.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Request = MockHub::Request;
using Reply = MockHub::Reply;

TEST(HubAddresses, ReadAsThePythonClientReadsThem) {
  const std::string commit(40, 'a');
  const std::vector<std::pair<std::string, HubAddress>> cases{
      {"hf://o/n", {false, "o/n"}},
      {"hf://models/o/n.1/", {false, "o/n.1"}},
      {"hf://o/n@v1.0/sub", {false, "o/n", "v1.0", "", "sub"}},
      {"hf://o/n@" + commit, {false, "o/n", "main", commit}},
      {"hf://o/n@feature%2Fx:" + commit, {false, "o/n", "feature/x", commit}},
      {"hf://datasets/o/n/a@b/*.csv", {true, "o/n", "main", "", "a@b/*.csv"}},
      {"hf://datasets/o/n@refs/convert/parquet/default", {true, "o/n", "refs/convert/parquet", "", "default"}}};
  for (const auto& [text, address] : cases) {
    EXPECT_TRUE(HubAddress::parse(text) == address) << text;
    EXPECT_TRUE(HubAddress::parse(address.text()) == address) << text;
  }
  for (const char* text : {"hf://", "hf://gpt2", "hf://datasets/squad", "hf://../n", "hf://o--p/n", "hf://o/n@",
                           "hf://o/n@..%2F..", "hf://o/n@v1:abc", "hf://o/n/a/../../b", "hf://spaces/o/n"}) {
    EXPECT_TRUE(throws<ConfigError>([&] { HubAddress::parse(text); }, {text})) << text;
  }
}

class HubClient : public HubTest {
 protected:
  HubClient() {
    for (int number = 0; weights_.size() < 100'000; ++number) weights_ += std::to_string(number);
    commit_ =
        hub_.publish("o/n", {{"a b#.txt", "small"}, {"empty", ""}, {"sub/weights", weights_}, {"x", "1"}, {"y", "2"}});
  }

  static hub::Snapshot open(const std::string& address = "hf://o/n", const OnDataProgress& progress = {}) {
    hub::Settings settings = hub::Settings::from_environment();
    settings.retry_wait = 1ms;
    return {HubAddress::parse(address), progress, settings};
  }

  static std::string fetch(const std::string& name = "sub/weights", const OnDataProgress& progress = {}) {
    hub::Snapshot snapshot = open("hf://o/n", progress);
    snapshot.fetch(Names{name});
    return read_file(snapshot.path_of(name));
  }

  void refuse_all(int status, const std::map<std::string, std::string>& headers = {}) {
    hub_.amend([=](const Request&, Reply& reply) { reply = {status, headers}; });
  }

  Names ranges_asked_of_storage() {
    Names ranges;
    for (Request& request : hub_.take_requests()) {
      if (request.at_storage) ranges.push_back(request.headers["range"]);
    }
    return ranges;
  }

  fs::path repository() const { return cache() / "models--o--n"; }
  fs::path blob() const { return repository() / "blobs" / etag_of(weights_); }
  fs::path partial() const { return blob() += ".incomplete"; }

  std::string weights_;
  std::string commit_;
};

TEST_F(HubClient, FillsThePythonClientsLayoutAndThenAsksOnlyForTheRevision) {
  hub::Snapshot snapshot = open();
  EXPECT_EQ(snapshot.files().size(), 5);  // on two pages
  snapshot.fetch(Names{"a b#.txt", "empty", "sub/weights"});
  const fs::path files = repository() / "snapshots" / commit_;
  EXPECT_EQ(read_file(repository() / "refs/main"), commit_);
  EXPECT_EQ(read_file(files / "a b#.txt"), "small");
  EXPECT_EQ(read_file(files / "sub/weights"), weights_);
  EXPECT_EQ(fs::read_symlink(files / "empty"), "../../blobs/e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
  EXPECT_EQ(fs::read_symlink(files / "sub/weights"), "../../../blobs/" + etag_of(weights_));
  EXPECT_EQ(list_folder(repository() / "blobs").size(), 3);

  hub_.take_requests();
  open("hf://o/n@" + commit_).fetch(Names{"sub/weights"});
  EXPECT_TRUE(hub_.take_requests().empty());
  fetch();
  EXPECT_EQ(hub_.take_requests().size(), 1);
  hub_.publish("o/n", {{"renamed", weights_}});
  EXPECT_EQ(fetch("renamed"), weights_);
  EXPECT_EQ(hub_.take_downloads(), Names{});
}

TEST_F(HubClient, ReadsTheEnvironmentInThePythonClientsOrder) {
  const auto read = hub::Settings::from_environment;
  set("HF_HOME", std::nullopt);
  set("XDG_CACHE_HOME", std::nullopt);
  set("HOME", folder_.path());
  EXPECT_EQ(read().cache, folder_ / ".cache/huggingface/hub");
  set("XDG_CACHE_HOME", "~/xdg");
  EXPECT_EQ(read().cache, folder_ / "xdg/huggingface/hub");
  set("HF_HOME", "${HOME}/home");
  EXPECT_EQ(read().cache, cache());
  set("HF_HUB_CACHE", "$HOME/$BRAID_NEVER_SET");
  EXPECT_EQ(read().cache, folder_ / "$BRAID_NEVER_SET");

  EXPECT_EQ(read().token, "");
  folder_.write("home/token", "stored\r\n");
  EXPECT_EQ(read().token, "stored");
  set("HF_TOKEN", " given\n");
  EXPECT_EQ(read().token, "given");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  EXPECT_EQ(read().token, "");

  set("HF_ENDPOINT", hub_.url() + "/");
  EXPECT_EQ(read().endpoint, hub_.url());
  set("HF_HUB_OFFLINE", "0");
  EXPECT_FALSE(read().offline);
  set("HF_HUB_OFFLINE", "True");
  EXPECT_TRUE(read().offline);
}

TEST_F(HubClient, ShowsTheTokenOnlyToTheEndpoint) {
  set("HF_TOKEN", "hf_secret");
  hub_.amend([&](const Request&, Reply& reply) {
    if (reply.headers.contains("Link")) reply.headers["Link"].replace(1, hub_.url().size(), hub_.storage_url());
  });
  EXPECT_EQ(fetch(), weights_);
  EXPECT_EQ(fetch("y"), "2");
  int at_storage = 0;
  for (Request& request : hub_.take_requests()) {
    at_storage += request.at_storage ? 1 : 0;
    EXPECT_EQ(request.headers["authorization"], request.at_storage ? "" : "Bearer hf_secret") << request.target;
  }
  EXPECT_EQ(at_storage, 2);  // the second page, and the weights

  refuse_all(400, {{"X-Error-Message", "cannot use hf_secret\033[2J"}});
  EXPECT_TRUE(throws<Error>([] { fetch("x"); }, {"answers 400: cannot use ?[2J"}));
}

TEST_F(HubClient, ResumesADownloadHoweverOftenItIsCut) {
  hub_.amend([](const Request& request, Reply& reply) { reply.sent = request.at_storage ? 10'000 : reply.sent; });
  std::vector<int64_t> done;
  EXPECT_EQ(fetch("sub/weights",
                  [&](const DataProgress& progress) {
                    if (progress.task == "downloading") done.push_back(progress.done);
                  }),
            weights_);
  const Names ranges = ranges_asked_of_storage();
  ASSERT_EQ(ranges.size(), (weights_.size() + 9999) / 10'000);
  EXPECT_EQ(ranges[2], "bytes=20000-");
  EXPECT_TRUE(std::ranges::is_sorted(done));
  EXPECT_GT(std::ranges::count(done, 20'000), 0);
  EXPECT_EQ(done.back(), std::ssize(weights_));
}

TEST_F(HubClient, GoesOnFromWhatAStoppedProcessLeft) {
  hub_.amend([](const Request& request, Reply& reply) { reply.sent = request.at_storage ? 30'000 : reply.sent; });
  const auto stop = [](const DataProgress& progress) {
    if (progress.done >= 30'000) throw Error("stopped");
  };
  EXPECT_TRUE(throws<Error>([&] { fetch("sub/weights", stop); }, {"stopped"}));
  EXPECT_EQ(read_file(partial()), weights_.substr(0, 30'000));
  EXPECT_FALSE(is_present(blob()));

  hub_.amend({});
  hub_.take_requests();
  EXPECT_EQ(fetch(), weights_);
  EXPECT_EQ(ranges_asked_of_storage(), Names{"bytes=30000-"});
  EXPECT_FALSE(is_present(partial()));
}

TEST_F(HubClient, StartsAgainWhereResumingCannotWork) {
  folder_.write(partial(), "damaged");
  EXPECT_EQ(fetch(), weights_);
  EXPECT_EQ(ranges_asked_of_storage(), (Names{"bytes=7-", ""}));

  fs::resize_file(blob(), 10);
  folder_.write(partial(), weights_.substr(0, 500));
  hub_.amend([&](const Request& request, Reply& reply) {
    if (request.at_storage) reply = {.body = weights_};  // a server that ignores ranges
  });
  EXPECT_EQ(fetch(), weights_);
  EXPECT_EQ(ranges_asked_of_storage(), Names{"bytes=500-"});
}

TEST_F(HubClient, KeepsNothingThatHasAnotherSizeOrDigest) {
  const std::vector<std::function<void(std::string&)>> faults{[](std::string& body) { ++body[0]; },
                                                              [](std::string& body) { body.pop_back(); },
                                                              [](std::string& body) { body += "more"; }};
  for (const auto& fault : faults) {
    hub_.amend([&](const Request& request, Reply& reply) {
      if (!request.file.empty()) fault(reply.body);
    });
    for (const char* name : {"a b#.txt", "sub/weights"}) {
      EXPECT_TRUE(throws<Error>([&] { fetch(name); }, {name}));
      EXPECT_FALSE(is_present(repository() / "snapshots" / commit_ / name));
    }
    EXPECT_FALSE(is_present(blob()));
  }
  hub_.amend({});
  EXPECT_EQ(fetch(), weights_);
}

TEST_F(HubClient, RetriesPassingFailuresAndWaitsAsLongAsItIsTold) {
  std::vector<Reply> faults{{.hangs_up = true}, {503}, {429, {{"RateLimit", R"("api";r=0;t=0)"}}}, {500}};
  hub_.amend([&](const Request&, Reply& reply) {
    if (faults.empty()) return;
    reply = faults.back();
    faults.pop_back();
  });
  EXPECT_EQ(open().address().commit, commit_);

  const auto tell_wait = [](const DataProgress& progress) {
    if (progress.task == "waiting for the hub") throw Error(std::to_string(progress.total) + " ms");
  };
  refuse_all(429, {{"RateLimit", R"("resolvers";r=0;t=55)"}, {"Retry-After", "3"}});
  EXPECT_TRUE(throws<Error>([&] { fetch("x", tell_wait); }, {"55001 ms"}));
  refuse_all(503, {{"Retry-After", "3"}});
  EXPECT_TRUE(throws<Error>([&] { fetch("x", tell_wait); }, {"3001 ms"}));
  refuse_all(429, {{"Retry-After", "86400"}});
  EXPECT_TRUE(throws<Error>([] { fetch("x"); }, {"limits the rate", "in 86400 s", "HF_TOKEN"}));

  refuse_all(502);
  hub_.take_requests();
  EXPECT_TRUE(throws<Error>([] { open("hf://o/other"); }, {"answers 502"}));
  EXPECT_EQ(hub_.take_requests().size(), 6);
}

TEST_F(HubClient, SaysWhatToDoAboutEachRefusal) {
  EXPECT_TRUE(throws<DataError>([] { open("hf://o/typo"); }, {"hf://o/typo was not found", "private", "HF_TOKEN"}));
  EXPECT_TRUE(throws<DataError>([] { open("hf://o/n@v9"); }, {"hf://o/n@v9", "no such revision"}));
  refuse_all(403, {{"X-Error-Message", "Access to this resource is disabled."}});
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"disabled"}));
  refuse_all(401, {{"X-Error-Code", "GatedRepo"}});
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"gated", hub_.url() + "/o/n", "hf auth login"}));

  const std::string stored = folder_.write("home/token", "hf_old");
  refuse_all(403, {{"X-Error-Code", "GatedRepo"}});
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"gated", "the token in " + stored}));
  refuse_all(401, {{"X-Error-Message", "Invalid credentials in Authorization header"}});
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"refuses the token in " + stored}));
  EXPECT_FALSE(is_present(cache()));

  set("HF_ENDPOINT", "ftp" + hub_.url().substr(4));
  EXPECT_TRUE(throws<ConfigError>([] { open(); }, {"HF_ENDPOINT"}));
}

TEST_F(HubClient, AGatedListingWithoutDigestsIsExplainedAndNotKept) {
  hub_.amend([&](const Request& request, Reply& reply) {
    if (const size_t at = reply.body.find(etag_of(weights_)); at != std::string::npos)
      reply.body.replace(at, 64, 64, '*');
    if (request.target.find("/resolve/") != std::string::npos) reply = {401, {{"X-Error-Code", "GatedRepo"}}};
  });
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"gated"}));
  hub_.amend({});
  EXPECT_EQ(fetch(), weights_);
}

TEST_F(HubClient, TheCacheStandsInForAHubThatIsOutOfReach) {
  fetch();
  hub_.amend([](const Request&, Reply& reply) { reply.hangs_up = true; });
  hub_.take_requests();
  EXPECT_EQ(fetch(), weights_);
  EXPECT_EQ(hub_.take_requests().size(), 1);
  EXPECT_TRUE(throws<Error>([] { fetch("x"); }, {"/x is not in the cache", hub_.url(), "cannot be reached"}));
  refuse_all(404, {{"X-Error-Code", "RevisionNotFound"}});
  EXPECT_TRUE(throws<DataError>([] { fetch(); }, {"no such revision"}));

  set("HF_HUB_OFFLINE", "1");
  hub_.take_requests();
  EXPECT_EQ(fetch(), weights_);
  EXPECT_TRUE(throws<DataError>([] { fetch("x"); }, {"/x is not in the cache", "HF_HUB_OFFLINE"}));
  EXPECT_TRUE(throws<DataError>([] { open("hf://o/n@v1"); }, {"HF_HUB_OFFLINE"}));
  EXPECT_TRUE(hub_.take_requests().empty());
}

TEST_F(HubClient, NothingThatTheHubSaysLeadsOutOfTheCacheOrOnForEver) {
  const auto replacing = [&](const std::string& sound, const std::string& unsound) {
    hub_.amend([=](const Request&, Reply& reply) {
      if (const size_t at = reply.body.find(sound); at != std::string::npos)
        reply.body.replace(at, sound.size(), unsound);
    });
  };
  for (const std::string& path : Names{"../../../../out", folder_ / "out", "a/../../out", "a//b", "a\\u0000b", ""}) {
    replacing("sub/weights", path);
    EXPECT_TRUE(throws<DataError>([] { open(); }, {"must stay within its repository"})) << path;
  }
  replacing(etag_of(weights_), "../../../out");
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"hexadecimal"}));
  replacing(commit_, "../../../out");
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"must be a commit"}));

  hub_.amend(
      [](const Request& request, Reply& reply) { reply.headers["Link"] = "<" + request.target + ">; rel=next"; });
  EXPECT_TRUE(throws<DataError>([] { open(); }, {"no end"}));
  refuse_all(302, {{"Location", "/again"}});
  EXPECT_TRUE(throws<Error>([] { open(); }, {"redirects more than"}));
  refuse_all(302, {{"Location", "file://" + folder_.write("local", "{}").string()}});
  EXPECT_TRUE(throws<Error>([] { open(); }, {"not HTTPS"}));
  EXPECT_EQ(list_folder(folder_.path()), (Names{"home", "local"}));
}

TEST_F(HubClient, WaitsForWhoeverHoldsTheLockAndShowsItsProgress) {
  open();
  hub_.take_requests();
  std::optional<File> lock = File::extend(cache() / ".locks/models--o--n" / (etag_of(weights_) + ".lock"));
  ASSERT_EQ(lock->lock(), LockResult::taken);
  folder_.write(partial(), weights_.substr(0, 700));

  hub::Settings impatient = hub::Settings::from_environment();
  impatient.patience = 10ms;
  EXPECT_TRUE(
      throws<Error>([&] { hub::Snapshot(HubAddress::parse("hf://o/n"), {}, impatient).fetch(Names{"sub/weights"}); },
                    {".lock", "another process"}));

  const auto finish_for_it = [&](const DataProgress& progress) {
    if (progress.done != 700) return;
    folder_.write(blob(), weights_);
    lock.reset();
  };
  EXPECT_EQ(fetch("sub/weights", finish_for_it), weights_);
  EXPECT_EQ(hub_.take_downloads(), Names{});
}

}  // namespace
}  // namespace braid::test
