#include <cstdlib>

#include <braid/braid.h>
#include "tools/cli/launch_options.h"
#include "tools/cli/program.h"

namespace braid::cli {
namespace {

int count_ranks(const Value& value) {
  if (value.text == "gpu" || (value.text == "auto" && gpu::present())) {
    try {
      return gpu::count();
    } catch (const DeviceError& error) {
      throw ConfigError(value.source + " " + value.text + ": no GPU can be used: " + error.what());
    }
  }
  if (value.text == "cpu" || value.text == "auto") return usable_cores();
  if (std::isalpha(static_cast<unsigned char>(value.text.front())) != 0) value.refuse("a number, auto, cpu or gpu");
  return value.integer(1);
}

void read_supervision(const LaunchFlags& flags, LaunchOptions& options) {
  if (const auto count = flags.value("max-restarts")) options.max_restarts = count->integer(0);
  if (const auto list = flags.value("signals-to-handle")) {
    options.signals.clear();
    for (const Value& name : list->parts(',')) options.signals.push_back(name.signal());
  }
  if (const auto timeout = flags.value("shutdown-timeout")) {
    options.shutdown_timeout = timeout->seconds();
  } else if (const char* name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"; const char* text = std::getenv(name)) {
    options.shutdown_timeout = Value{name, text}.seconds();
  }
  // These two are only checked.
  if (const auto interval = flags.value("monitor-interval")) interval->seconds();
  if (const auto method = flags.value("start-method")) method->one_of({"spawn", "fork", "forkserver"});
}

OutputOptions read_output(const LaunchFlags& flags) {
  OutputOptions output;
  if (const auto folder = flags.value("log-dir")) output.folder = folder->text;
  if (const auto choice = flags.value("redirects")) output.redirects = choice->streams();
  if (const auto choice = flags.value("tee")) output.tee = choice->streams();
  if (const auto list = flags.value("local-ranks-filter")) {
    for (const Value& rank : list->parts(',')) output.shown.insert(rank.integer(0));
  }
  if (const char* prefix = std::getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")) output.prefix = prefix;
  return output;
}

int run(CLI::App& app, const std::function<void()>& parse) {
  const LaunchFlags flags(app);
  app.footer("The options are followed by PROGRAM [ARG ...]. PET_NNODES and the like give their defaults.");
  app.prefix_command();  // all from the first word that is not ours belongs to the program
  parse();
  flags.refuse_unsupported();

  std::vector<std::string> words = app.remaining();
  if (!words.empty() && words.front() == "--") words.erase(words.begin());
  if (words.empty()) throw CLI::RequiredError("PROGRAM");
  if (words.front().starts_with('-')) throw CLI::ValidationError(words.front() + " is not supported");

  LaunchOptions options{.command = rank_command(flags, words),
                        .log = [](std::string_view line) { print_error("braidrun", line); },
                        .output = read_output(flags)};
  if (const auto ranks = flags.value("nproc-per-node")) options.ranks = count_ranks(*ranks);
  if (const auto role = flags.value("role")) options.role = role->text;
  if (const auto mode = flags.value("numa-binding")) {
    options.binding = static_cast<Binding>(mode->one_of({"none", "node", "socket", "exclusive", "core-complex"}));
  }
  read_supervision(flags, options);
  read_cluster(flags, options);
  return launch(options);
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  return braid::cli::run_program("braidrun", "Runs a program as the ranks of one job, and ends them together.", argc,
                                 argv, braid::cli::run);
}
