#include "braid/braid.h"

#include "braid/cli/data.h"
#include "braid/cli/doctor.h"
#include "braid/cli/fit.h"
#include "braid/cli/inference.h"
#include "braid/cli/plan.h"
#include "braid/cli/program.h"
#include "braid/cli/ready_configs.h"
#include "braid/cli/train.h"

namespace braid::cli {
namespace {

int run(CLI::App& app, const std::function<void()>& parse) {
  std::string config;
  std::vector<std::string> overrides;
  CLI::App* train_command = app.add_subcommand("train", "Train a model. Starts its own ranks unless a launcher did");
  train_command->add_option("CONFIG", config, "A YAML file")->required();
  train_command->add_option("KEY=VALUE", overrides, "Overrides, such as parallel.tensor=2");

  PlanFlags planning;
  CLI::App* plan_command = app.add_subcommand("plan", "Predict a run's memory, time and cost, without running it");
  plan_command->add_option("CONFIG", config, "A YAML file")->required();
  plan_command->add_option("KEY=VALUE", overrides, "Overrides, such as parallel.tensor=2");
  plan_command
      ->add_option("--cluster", planning.cluster, "A cluster file, or a100, h100 or rtx4090. By default, this machine")
      ->transform(find_cluster)
      ->type_name("FILE");
  plan_command->add_option("--ranks", planning.ranks, "Plan for this many, whatever parallel.data says")
      ->check(CLI::Range(1, 1 << 20));
  CLI::Option* search = plan_command->add_flag("--search", planning.search, "Rank the layouts that fit");
  plan_command->add_option("--top", planning.top, "How many of them")
      ->check(CLI::Range(1, 1000))
      ->needs(search)
      ->capture_default_str();
  plan_command->add_flag("--scaling", planning.scaling, "Show speed-up and efficiency against the number of devices");
  plan_command->add_flag("--json", planning.json, "Print one JSON object");

  std::string run_folder;
  std::string out;
  std::string dtype = "fp32";
  CLI::App* export_command = app.add_subcommand("export", "Write a run's weights as a Hugging Face folder");
  export_command->add_option("RUN", run_folder, "A run's folder, or one checkpoint in it")->required();
  export_command->add_option("OUT", out, "A new or empty folder")->required();
  export_command->add_option("--dtype", dtype, "The type of the weights")
      ->check(CLI::IsMember({"fp32", "bf16"}))
      ->capture_default_str();

  std::string model;
  CLI::App* eval_command = app.add_subcommand("eval", "Score a model on data.validation");
  eval_command->add_option("MODEL", model, "A Hugging Face folder or a run")->required();
  eval_command->add_option("SETTINGS", overrides, "Perhaps a YAML file, then overrides such as data.validation=my.txt");

  Sampling sampling;
  CLI::App* sample_command = app.add_subcommand("sample", "Continue a prompt");
  sample_command->option_defaults()->always_capture_default();
  sample_command->add_option("MODEL", model, "A Hugging Face folder or a run")->required();
  sample_command->add_option("KEY=VALUE", overrides, "Overrides, such as train.device=cpu")->default_str("");
  sample_command->add_option("--prompt", sampling.prompt, "The text to start from")->required();
  sample_command->add_flag("--chat", sampling.chat, "Answer the prompt as a user's message");
  sample_command->add_option("--temperature", sampling.temperature, "0 takes the likeliest token");
  sample_command->add_option("--top-p", sampling.top_p, "Draw among the likeliest tokens up to this probability");
  sample_command->add_option("--seed", sampling.seed, "Of the draws")->check(CLI::NonNegativeNumber);
  sample_command->add_option("--max-tokens", sampling.max_tokens, "Stop after this many");

  ShowOptions show;
  CLI::App* data_command =
      app.add_subcommand("data", "Prepare a configuration's data, and print samples with their masks");
  data_command->add_option("CONFIG", config, "A YAML file")->required();
  data_command->add_option("KEY=VALUE", overrides, "Overrides, such as data.shuffle=false");
  data_command->add_option("--samples", show.samples, "How many to print")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  data_command->add_flag("--validation", show.validation, "Take them from data.validation");
  data_command->add_flag("--json", show.json, "Print ids, one sample a line");

  Config text;
  CLI::App* tokenize_command = app.add_subcommand("tokenize", "Write text as Megatron's token files");
  tokenize_command->add_option("INPUT", text.data.train, "Files, folders or globs of text or JSON Lines")->required();
  tokenize_command->add_option("--tokenizer", text.data.tokenizer, "A tokenizer.json, its folder, or bytes")
      ->required();
  tokenize_command->add_option("--out", out, "Writes this with .bin and with .idx")->type_name("PREFIX")->required();
  tokenize_command->add_option("--eos-token", text.data.eos_token, "What follows each document, as data.eos_token");
  tokenize_command->add_option("--threads", text.train.threads, "By default, one for each core")
      ->check(CLI::Range(1, 4096));

  std::vector<std::string> runs;
  CLI::App* report_command = app.add_subcommand("report", "Write one HTML page with runs' curves, timeline and memory");
  report_command->add_option("RUN", runs, "Runs' folders, finished or not")->required();
  report_command->add_option("--out", out, "By default report.html: in the run's folder, or here for several runs")
      ->type_name("FILE");

  FitFlags fitting;
  CLI::App* fit_command = app.add_subcommand("fit", "Fit a scaling law to finished runs, and forecast with it");
  fit_command->add_option("RUN", fitting.runs, "Runs' folders that differ in tokens, parameters or both")->required();
  fit_command->add_option("--parameters", fitting.parameters, "Forecast for this many, such as 7B")->type_name("COUNT");
  fit_command->add_option("--tokens", fitting.tokens, "Forecast for this many, such as 2e12")->type_name("COUNT");
  fit_command->add_option("--loss", fitting.loss, "Find the size and compute that this needs")->type_name("FLOAT");
  fit_command->add_flag("--json", fitting.json, "Print one JSON object");

  bool quick = false;
  std::string cluster_file;
  CLI::App* doctor_command = app.add_subcommand("doctor", "Check and time this machine's devices, kernels and links");
  doctor_command->add_flag("--quick", quick, "Only check, and measure no speeds");
  doctor_command->add_option("--write-cluster", cluster_file, "Also time the machine for braid plan, into a new file")
      ->type_name("FILE");

  std::string listed;
  CLI::App* list_command = app.add_subcommand("list", "Print the ready configurations, or the keys that one may have");
  list_command->add_option("WHAT", listed)->check(CLI::IsMember({"configs", "keys"}))->required();

  for (CLI::App* command : app.get_subcommands({})) {
    if (CLI::Option* file = command->get_option_no_throw("CONFIG")) {
      file->transform(find_config)->description("A YAML file, or a ready one by name, such as quickstart");
    }
  }
  app.require_subcommand(0, 1);
  parse();
  if (train_command->parsed()) return train(config, overrides);
  if (plan_command->parsed()) return plan(load_config(config, overrides), planning);
  if (eval_command->parsed()) return evaluate(model, overrides);
  if (sample_command->parsed()) return sample(model, overrides, sampling);
  if (data_command->parsed()) return show_data(load_config(config, overrides), show);
  if (tokenize_command->parsed()) return tokenize(text, out);
  if (fit_command->parsed()) return fit(fitting);
  if (doctor_command->parsed()) return doctor(quick, cluster_file);
  if (report_command->parsed()) {
    print_line(write_report({runs.begin(), runs.end()}, out, print_line).string());
    return 0;
  }
  if (list_command->parsed()) return listed == "keys" ? list_keys() : list_ready_configs();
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
