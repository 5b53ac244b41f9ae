#include <cctype>
#include <cstdlib>

#include <unistd.h>

#include <braid/braid.h>
#include "config/spelling.h"
#include "tools/cli/launch_flags.h"
#include "tools/cli/program.h"

namespace braid::cli {
namespace {

namespace fs = std::filesystem;

constexpr int static_port = 29500;
constexpr int last_port = 65535;

void read_nodes(const Value& value, ClusterOptions& cluster) {
  const std::vector<Value> range = value.parts(':');
  cluster.min_nodes = range.front().integer(1);
  cluster.max_nodes = range.back().integer(1);
  if (range.size() > 2 || cluster.min_nodes > cluster.max_nodes) value.refuse("N, or MIN:MAX with MIN at most MAX");
}

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

void read_endpoint(const Value& value, ClusterOptions& cluster) {
  const size_t colon = value.text.find(':', value.text.starts_with('[') ? value.text.find(']') : 0);
  cluster.host = without_brackets(value.text.substr(0, colon));
  if (cluster.host.empty()) value.refuse("HOST or HOST:PORT, with an IPv6 address in brackets");
  if (colon != std::string::npos)
    cluster.port = Value{value.source + "'s port", value.text.substr(colon + 1)}.integer(1, last_port);
}

void read_settings(const Value& list, ClusterOptions& cluster) {
  std::chrono::duration<double> interval{5};
  int attempts = 3;
  for (const Value& entry : list.parts(',')) {
    const std::vector<Value> pair = entry.parts('=');
    if (pair.size() != 2) entry.refuse("KEY=VALUE");
    const std::string& key = pair[0].text;
    Value value{list.source + " " + key, pair[1].text};
    if (key == "join_timeout" || key == "timeout") {
      cluster.join_timeout = value.seconds();
    } else if (key == "last_call_timeout") {
      cluster.last_call = value.seconds();
    } else if (key == "keep_alive_interval") {
      interval = value.seconds();
    } else if (key == "keep_alive_max_attempt") {
      attempts = value.integer(1);
    } else if (key == "is_host") {
      value.text = settings::lower_case(value.text);
      cluster.leads = value.one_of({"0", "1", "false", "true", "no", "yes"}) % 2 == 1;
    } else if (key == "read_timeout" || key == "close_timeout" || key == "heartbeat_timeout") {
      value.seconds();  // they limit requests that these launchers do not make
    } else if (key == "store_type") {
      value.one_of({"tcp"});
    } else {
      pair[0].refuse("the keys that --help lists");
    }
  }
  cluster.node_timeout = interval * attempts;
}

/// Fills in `cluster`, `run_id` and `master_port` from the flags about nodes and their rendezvous.
void read_cluster(const LaunchFlags& flags, LaunchOptions& options) {
  ClusterOptions& cluster = options.cluster;
  if (const auto nodes = flags.value("nnodes")) read_nodes(*nodes, cluster);
  if (flags.is_set("standalone")) {
    if (cluster.min_nodes > 1) flags.value("nnodes")->refuse("1 with --standalone");
    cluster.max_nodes = 1;
    return;
  }
  const auto backend = flags.value("rdzv-backend");
  const bool is_static = !backend || backend->one_of({"static", "c10d"}) == 0;
  if (const auto id = flags.value("rdzv-id")) options.run_id = id->text;
  if (const auto settings = flags.value("rdzv-conf")) read_settings(*settings, cluster);
  if (const auto address = flags.value("local-addr")) cluster.local_address = without_brackets(address->text);

  const auto endpoint = flags.value("rdzv-endpoint");
  const auto port = flags.value("master-port");
  if (is_static) {
    const auto rank = flags.value("node-rank");
    cluster.node_rank = rank ? rank->integer(0, cluster.max_nodes - 1) : 0;
    cluster.leads = cluster.node_rank == 0;
  }
  if (cluster.max_nodes == 1) {
    if (port) options.master_port = port->integer(0, last_port);
  } else if (endpoint) {
    read_endpoint(*endpoint, cluster);
  } else if (is_static) {
    if (const auto host = flags.value("master-addr")) cluster.host = without_brackets(host->text);
    cluster.port = port ? port->integer(1, last_port) : static_port;
  }
}

bool is_executable(const fs::path& file) { return access(file.c_str(), X_OK) == 0; }

// torchrun takes the interpreter that runs it. The nearest thing is that of the active environment.
std::string interpreter() {
  if (const char* chosen = std::getenv("PYTHON_EXEC"); chosen != nullptr && *chosen != '\0') return chosen;
  const char* path = std::getenv("PATH");
  for (const Value& folder : Value{"PATH", path != nullptr ? path : ""}.parts(':')) {
    for (const char* name : {"python3", "python"}) {
      if (const fs::path file = fs::path(folder.text) / name; is_executable(file)) return file;
    }
  }
  throw ConfigError("there is no python3 or python in PATH: activate an environment, or set PYTHON_EXEC");
}

/// The command that runs PROGRAM [ARG ...]: the same words, with Python before them if PROGRAM needs it.
std::vector<std::string> rank_command(const LaunchFlags& flags, std::vector<std::string> words) {
  const bool module = flags.is_set("module");
  const bool native = flags.is_set("no-python");
  if (module && native) throw ConfigError("--module runs Python, so it cannot be used with --no-python");
  if (module) {
    words.insert(words.begin(), {interpreter(), "-u", "-m"});
  } else if (flags.is_set("run-path") || (!native && words.front().ends_with(".py"))) {
    if (!fs::exists(words.front())) throw ConfigError("there is no script '" + words.front() + "'");
    words.insert(words.begin(), {interpreter(), "-u"});
  }
  return words;
}

}  // namespace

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
