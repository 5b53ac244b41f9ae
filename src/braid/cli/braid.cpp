#include "braid/braid.h"

#include "braid/cli/doctor.h"
#include "braid/cli/program.h"
#include "braid/cli/train.h"

namespace braid::cli {
namespace {

int run(CLI::App& app, const std::function<void()>& parse) {
  std::string config;
  std::vector<std::string> overrides;
  CLI::App* train_command = app.add_subcommand("train", "Train a model. Starts its own ranks unless a launcher did");
  train_command->add_option("CONFIG", config, "A YAML file")->required();
  train_command->add_option("KEY=VALUE", overrides, "Overrides, such as parallel.tensor=2");

  std::string run_folder;
  std::string out;
  std::string dtype = "fp32";
  CLI::App* export_command = app.add_subcommand("export", "Write a run's weights as a Hugging Face folder");
  export_command->add_option("RUN", run_folder, "A run's folder, or one checkpoint in it")->required();
  export_command->add_option("OUT", out, "A new or empty folder")->required();
  export_command->add_option("--dtype", dtype, "The type of the weights")
      ->check(CLI::IsMember({"fp32", "bf16"}))
      ->capture_default_str();

  bool quick = false;
  CLI::App* doctor_command = app.add_subcommand("doctor", "Check and time this machine's devices, kernels and links");
  doctor_command->add_flag("--quick", quick, "Only check, and measure no speeds");

  app.require_subcommand(0, 1);
  parse();
  if (train_command->parsed()) return train(config, overrides);
  if (doctor_command->parsed()) return doctor(quick);
  if (!export_command->parsed()) throw CLI::RequiredError("A command");
  export_model(run_folder, out, dtype == "bf16" ? DType::bf16 : DType::f32);
  return 0;
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  return braid::cli::run_program("braid", "Trains models that are too large for one device.", argc, argv,
                                 braid::cli::run);
}
