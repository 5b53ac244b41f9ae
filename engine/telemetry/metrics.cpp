#include <braid/telemetry/metrics.h>

#include <fstream>
#include <string>

namespace braid {

// Not getrusage(), whose figure survives exec and so can be that of whatever started this process.
int64_t peak_rss_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace braid
