#pragma once

#include <string>
#include <vector>

#include <braid/braid.h>

namespace braid::cli {

/// `braid train`: runs as one rank of a launcher's job, or starts the ranks itself. Returns the exit status.
int train(const std::vector<std::string>& words);

/// `braid export`. An empty `dtype` leaves the choice to export_model().
int export_run(const std::string& run, const std::string& out, const std::string& dtype);

/// `braid eval`. `words` are as for Settings.
int evaluate(const std::string& model, const std::vector<std::string>& words);

/// `braid sample`.
int sample(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling);
/// The same without a prompt: it answers each line of standard input, in one conversation.
int converse(const std::string& model, const std::vector<std::string>& overrides, const Sampling& sampling);

struct ShowOptions {
  int64_t samples = 3;
  bool validation = false;
  bool json = false;
};

/// `braid data`. Returns the exit status.
int show_data(const Config& config, const ShowOptions& options);

/// `braid tokenize`, whose arguments are in the keys that write_megatron() reads. Returns the exit status.
int tokenize(const Config& config, const std::string& prefix);

/// Numbers are as typed, such as 7e9 or 7B, or empty.
struct FitFlags {
  std::vector<std::string> runs;
  std::string parameters;
  std::string tokens;
  std::string loss;
  bool json = false;
};

/// `braid fit`. Returns the exit status.
int fit(const FitFlags& flags);

/// `braid doctor`: runs as one rank of a launcher's job, or starts the ranks itself. Unless `cluster_file` is
/// empty, it then describes the machines there. Returns the exit status.
int doctor(bool quick, const std::string& cluster_file);

}  // namespace braid::cli
