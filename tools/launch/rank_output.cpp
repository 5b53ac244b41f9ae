#include "tools/launch/rank_output.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include <fcntl.h>
#include <unistd.h>

#include "comm/descriptor.h"
#include "core/check.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr size_t longest_line = 1 << 20;

// The file has the line too, so errors are ignored.
void finish_line(Tee::Source& source) {
  const std::string line = source.prefix + std::exchange(source.unfinished, "");
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = write(source.destination, rest.data(), rest.size());
    if (count <= 0) return;
    rest.remove_prefix(count);
  }
}

// One piece at a time, so that a rank that writes much hides no other. False at the end of the file.
bool copy_piece(Tee::Source& source) {
  std::array<char, 65536> piece;
  source.file.clear();
  source.file.read(piece.data(), piece.size());
  for (const char letter : std::span(piece.data(), source.file.gcount())) {
    source.unfinished += letter;
    // A progress bar ends its lines with a carriage return.
    if (letter == '\n' || letter == '\r' || source.unfinished.size() == longest_line) finish_line(source);
  }
  return source.file.gcount() > 0;
}

void follow_sources(const std::stop_token& stop, std::vector<Tee::Source> sources) {
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    while (std::ranges::count_if(sources, copy_piece) > 0) continue;
    if (!last) std::this_thread::sleep_for(Seconds(0.05));
  }
  for (Tee::Source& source : sources) {
    if (source.unfinished.empty()) continue;
    source.unfinished += '\n';
    finish_line(source);
  }
}

constexpr std::array<int, 2> streams{StreamChoice::output, StreamChoice::errors};
static_assert(streams[0] == STDOUT_FILENO && streams[1] == STDERR_FILENO);

bool chooses_any(const StreamChoice& choice) { return choice.of_all != 0 || !choice.of_rank.empty(); }

// Nodes may share `parent`, and so may later jobs.
fs::path make_job_folder(const fs::path& parent, std::string run_id) {
  std::ranges::replace(run_id, '/', '_');
  std::string name = fs::absolute(parent) / (run_id + "_XXXXXX");
  std::error_code error;
  fs::create_directories(parent, error);
  if (!error && mkdtemp(name.data()) == nullptr) error.assign(errno, std::generic_category());
  require<ConfigError>(!error, "cannot make a folder for logs in {}: {}", parent.string(), error.message());
  return name;
}

}  // namespace

Tee::Tee(std::vector<Source> sources) : thread_(follow_sources, std::move(sources)) {}

RankOutput::RankOutput(const LaunchOptions& options) : options_(options) {
  const OutputOptions& output = options.output;
  if (output.folder == "/dev/null") return;
  if (!output.folder.empty()) {
    folder_ = make_job_folder(output.folder, options.run_id);
  } else if (chooses_any(output.redirects) || chooses_any(output.tee)) {
    folder_ = make_job_folder(fs::temp_directory_path(), options.run_id);
    if (options.log) options.log(fmt::format("the ranks' logs are in {}", folder_.string()));
  }
}

void RankOutput::prepare(const Round& round) {
  round_ = round;
  for (int rank = 0; rank < options_.ranks && !folder_.empty(); ++rank) {
    fs::create_directories(rank_folder(rank));
    for (const int stream : streams) {
      if (const auto path = file(rank, stream)) {
        const Descriptor made(open(path->c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), "create " + path->string());
      }
    }
  }
}

void RankOutput::redirect(int local_rank) const {
  for (const int stream : streams) {
    const std::optional<fs::path> path = file(local_rank, stream);
    if (!path && shown(local_rank) && !options_.output.redirects.has(local_rank, stream)) continue;
    const int opened = open(path.value_or("/dev/null").c_str(), O_WRONLY | O_APPEND);
    if (opened < 0 || dup2(opened, stream) < 0) throw std::system_error(errno, std::generic_category());
    close(opened);
  }
  // PyTorch's @record writes a traceback there.
  if (!folder_.empty()) setenv("TORCHELASTIC_ERROR_FILE", (rank_folder(local_rank) / "error.json").c_str(), 1);
}

std::optional<Tee> RankOutput::start_tee() const {
  std::vector<Tee::Source> sources;
  for (int rank = 0; rank < options_.ranks; ++rank) {
    for (const int stream : streams) {
      const std::optional<fs::path> path = file(rank, stream);
      if (path && shown(rank) && options_.output.tee.has(rank, stream))
        sources.push_back({std::ifstream(*path), stream, prefix(rank)});
    }
  }
  if (sources.empty()) return std::nullopt;
  return Tee(std::move(sources));
}

bool RankOutput::shows_errors(int local_rank) const {
  return shown(local_rank) && (options_.output.tee.has(local_rank, StreamChoice::errors) ||
                               !options_.output.redirects.has(local_rank, StreamChoice::errors));
}

std::optional<fs::path> RankOutput::error_file(int local_rank) const { return file(local_rank, StreamChoice::errors); }

bool RankOutput::shown(int local_rank) const {
  return options_.output.shown.empty() || options_.output.shown.contains(local_rank);
}

fs::path RankOutput::rank_folder(int local_rank) const {
  return folder_ / fmt::format("attempt_{}/{}", round_.number, local_rank);
}

std::optional<fs::path> RankOutput::file(int local_rank, int stream) const {
  const OutputOptions& output = options_.output;
  if (folder_.empty() || !(output.redirects.has(local_rank, stream) || output.tee.has(local_rank, stream)))
    return std::nullopt;
  return rank_folder(local_rank) / (stream == StreamChoice::output ? "stdout.log" : "stderr.log");
}

std::string RankOutput::prefix(int local_rank) const {
  std::string text = options_.output.prefix;
  substitute(text, "role_name", options_.role);
  substitute(text, "local_rank", std::to_string(local_rank));
  substitute(text, "rank", std::to_string(round_.first_rank + local_rank));
  return text;
}

}  // namespace braid
