#pragma once

#include <memory>
#include <string>

#include <CLI/CLI.hpp>

namespace braid::cli {

/// Shows of each option its kind of value, its meaning and its default, and none of its validators.
std::shared_ptr<CLI::Formatter> plain_formatter();

/// A help's last section. Each example is what follows "braid".
std::string format_examples(std::initializer_list<std::string_view> examples);

/// `braid help`, of the program if `command` is empty.
int print_help(CLI::App& app, const std::string& command);

/// Throws a ConfigError for a missing command or for an argument that the parser left over, with what was likely meant.
void refuse_unknown_arguments(const CLI::App& app);

}  // namespace braid::cli
