#include <charconv>

#include "braid/braid.h"
#include "braid/cli/program.h"

namespace braid::cli {
namespace {

// CLI11 would read 010 as eight.
int parse_count(const std::string& text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 1) {
    throw CLI::ValidationError("--nproc-per-node takes a whole number from 1, not '" + text + "'");
  }
  return count;
}

int run(CLI::App& app, const std::function<void()>& parse) {
  std::string ranks = "1";
  app.add_option("--nproc-per-node,--nproc_per_node", ranks, "Processes to start")
      ->type_name("N")
      ->capture_default_str();
  app.footer("The options are followed by PROGRAM [ARG ...].");
  app.prefix_command();  // all from the first word that is not ours belongs to the program
  parse();

  std::vector<std::string> command = app.remaining();
  if (!command.empty() && command.front() == "--") command.erase(command.begin());
  if (command.empty()) throw CLI::RequiredError("PROGRAM");
  if (command.front().starts_with('-')) throw CLI::ValidationError(command.front() + " is not supported");
  return launch({parse_count(ranks), command, [](std::string_view line) { print_error("braidrun", line); }});
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  return braid::cli::run_program("braidrun", "Runs a program as the ranks of one job, and ends them together.", argc,
                                 argv, braid::cli::run);
}
