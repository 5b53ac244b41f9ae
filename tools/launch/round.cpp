#include "tools/launch/round.h"

#include <cstdlib>

#include <fmt/core.h>

#include <braid/comm/gpu/variables.h>

namespace braid {

void set_variables(const LaunchOptions& options, const Round& round, int local_rank) {
  const auto set = [](const char* name, const auto& value) { setenv(name, fmt::format("{}", value).c_str(), 1); };
  for (const char* name : {"RANK", "ROLE_RANK"}) set(name, round.first_rank + local_rank);
  for (const char* name : {"WORLD_SIZE", "ROLE_WORLD_SIZE"}) set(name, round.size);
  set("LOCAL_RANK", local_rank);
  set("LOCAL_WORLD_SIZE", options.ranks);
  set("GROUP_RANK", round.node);
  set("GROUP_WORLD_SIZE", round.nodes);
  set("ROLE_NAME", options.role);
  set("MASTER_ADDR", round.master_address());
  set("MASTER_PORT", round.master_port);
  set("TORCHELASTIC_RESTART_COUNT", round.restarts);
  set("TORCHELASTIC_MAX_RESTARTS", round.max_restarts);
  set("TORCHELASTIC_RUN_ID", options.run_id);
  set("TORCHELASTIC_USE_AGENT_STORE", "False");
  set(store_variable, round.store.text());
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", /*replace=*/0);
  if (options.ranks > 1) setenv("OMP_NUM_THREADS", "1", /*replace=*/0);
  // CUDA and NCCL read these once, and the program may use them before it calls Braid.
  for (const auto& [name, value] : gpu::rank_variables(round.store.is_local() ? "lo" : "")) set(name.c_str(), value);
}

void substitute(std::string& text, std::string_view name, std::string_view value) {
  const std::string macro = fmt::format("${{{}}}", name);
  for (size_t at = text.find(macro); at != std::string::npos; at = text.find(macro, at + value.size())) {
    text.replace(at, macro.size(), value);
  }
}

}  // namespace braid
