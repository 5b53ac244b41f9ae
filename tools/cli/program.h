#pragma once

#include <functional>
#include <sstream>
#include <string>

#include <CLI/CLI.hpp>

#include <braid/braid.h>
#include "tools/cli/terminal.h"

namespace braid::cli {

/// What the two programs' main() share. `body` declares its arguments on the app, calls `parse`, and returns the exit
/// status. Bad arguments give status 2, like any other bad input.
template <class Body>
int run_program(const char* name, const char* purpose, int argc, char** argv, const Body& body) noexcept {
  try {
    guard_standard_streams();
    CLI::App app(purpose, name);
    app.set_version_flag("--version", std::string(name) + " " + BRAID_VERSION);
    try {
      return body(app, [&] { app.parse(argc, argv); });
    } catch (const CLI::Success& request) {  // for help or the version
      std::ostringstream text;
      app.exit(request, text);
      print(text.str());
      return 0;
    } catch (const CLI::ParseError& error) {
      throw ConfigError(std::string(error.what()) + ". See " + name + " --help.");
    }
  } catch (const std::exception& error) {
    print_error(name, error.what());
    return exit_status(error);
  }
}

}  // namespace braid::cli
