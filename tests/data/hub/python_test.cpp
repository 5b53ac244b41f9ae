// Braid and huggingface_hub in one cache, each with what the other has fetched.

#include <cstdlib>

#include "config/spelling.h"
#include "data/hub/model_files.h"
#include "tests/data/hub/mock_hub.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

class SharedCache : public HubTest {
 protected:
  SharedCache() : commit_(hub_.publish("o/m", files_)) {
    set("HF_HUB_DISABLE_TELEMETRY", "1");
    set("HF_HUB_DISABLE_XET", "1");
  }

  bool python(const std::string& program) const {
    const std::string file = folder_.write("program.py", "from huggingface_hub import *\n" + program + "\n");
    return std::system(("python3 " + settings::shell_word(file)).c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }

  void fetch_all() const {
    hub::Snapshot snapshot(HubAddress::parse("hf://o/m"), {});
    snapshot.fetch(hub::find_matches(snapshot.files(), ""));
    for (const auto& [name, content] : files_) EXPECT_EQ(read_file(snapshot.path_of(name)), content);
  }

  const Files files_{{"config.json", "{}"},
                     {"deep/er/a b.txt", "text"},
                     {"model.safetensors", std::string(5000, 'w')},
                     {"tokenizer.json", "[]"}};
  std::string commit_;
};

TEST_F(SharedCache, PythonUsesWhatBraidFetched) {
  fetch_all();
  hub_.take_requests();
  const std::string program = R"(
folder = snapshot_download("o/m")
assert open(folder + "/model.safetensors").read() == "w" * 5000
assert open(hf_hub_download("o/m", "deep/er/a b.txt")).read() == "text"
scan = scan_cache_dir()
assert not scan.warnings, scan.warnings
[repository] = scan.repos
assert repository.nb_files == 4 and repository.refs["main"].commit_hash == ")" +
                              commit_ + "\"";
  EXPECT_TRUE(python(program));
  for (const MockHub::Request& request : hub_.take_requests())
    EXPECT_TRUE(request.method == "HEAD" || (request.file.empty() && !contains(request.target, {"/tree/"})))
        << request.target;
  set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(python(program));
}

TEST_F(SharedCache, BraidUsesPythonsSnapshotAndItsListing) {
  ASSERT_TRUE(python(R"(snapshot_download("o/m"))"));
  set("HF_HUB_OFFLINE", "1");
  fetch_all();
  EXPECT_NO_THROW(hub::Snapshot(HubAddress::parse("hf://o/m"), {}).require_listing());
}

TEST_F(SharedCache, BraidUsesSingleFilesAndFetchesOnlyTheRest) {
  ASSERT_TRUE(python(R"([hf_hub_download("o/m", name) for name in ["config.json", "model.safetensors"]])"));
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(read_file(hub::fetch_model("hf://o/m", {}) / "config.json"), "{}");
  set("HF_HUB_OFFLINE", std::nullopt);
  hub_.take_requests();
  fetch_all();
  EXPECT_EQ(hub_.take_downloads(), (Names{"deep/er/a b.txt", "tokenizer.json"}));
}

TEST_F(SharedCache, PythonWaitsForBraidsLock) {
  const std::string etag = etag_of(files_.at("model.safetensors"));
  const File lock =
      hub::RepositoryCache(hub::Settings::from_environment(), HubAddress::parse("hf://o/m")).lock(etag, [] {});
  EXPECT_TRUE(python(R"(
import threading
hf_hub_download("o/m", "config.json")
download = threading.Thread(target=hf_hub_download, args=("o/m", "model.safetensors"), daemon=True)
download.start()
download.join(2)
assert download.is_alive())"));
  EXPECT_EQ(hub_.take_downloads(), Names{"config.json"});
}

}  // namespace
}  // namespace braid::test
