#include "braid/telemetry/run_lock.h"

#include <fstream>
#include <functional>
#include <random>
#include <thread>

#include <unistd.h>

#include "braid/core/check.h"
#include "braid/core/host.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* lock_name = ".lock";
// For a killed process to be gone, and for a network file system to show a new file.
constexpr auto moment = 3s;

/// The lines of a lock's file.
struct Holder {
  std::string token;
  std::string process;
  std::string job;
};

Holder holder_of(const fs::path& folder) {
  Holder holder;
  std::ifstream file(folder / lock_name);
  for (std::string* line : {&holder.token, &holder.process, &holder.job}) std::getline(file, *line);
  return holder;
}

bool within(std::chrono::duration<double> limit, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (; !condition(); std::this_thread::sleep_for(50ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

File open_lock(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require<ConfigError>(!error, "output: cannot create the folder {}: {}", folder.string(), error.message());
  return File::extend(folder / lock_name);
}

}  // namespace

RunLock::RunLock(const fs::path& folder, const std::string& job, std::chrono::duration<double> patience)
    : file_(open_lock(folder)) {
  const auto lock = [this] { return file_.try_lock(); };
  const bool locked = within(moment, lock) || (!job.empty() && holder_of(folder).job == job && within(patience, lock));
  require<ConfigError>(locked, "output: {} is in use by another job ({}). Stop that one, or set another output.",
                       folder.string(), holder_of(folder).process);

  std::random_device random;
  token_ = fmt::format("{:08x}{:08x}", random(), random());
  file_.truncate(0);
  file_.append(fmt::format("{}\nprocess {} on {}\n{}\n", token_, getpid(), host_name(), job));
  file_.flush();
}

bool RunLock::shows(const fs::path& folder, const std::string& token) {
  return within(moment, [&] { return holder_of(folder).token == token; });
}

}  // namespace braid
