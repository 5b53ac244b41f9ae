#pragma once

#include <braid/comm/launch/options.h>
#include "comm/store/socket.h"

namespace braid {

/// One start of a job's ranks, as one node takes part in it. A restart or a change of nodes begins a new round.
struct Round {
  int number = 0;
  int restarts = 0;
  int max_restarts = 0;
  int node = 0;
  int nodes = 1;
  int first_rank = 0;  ///< Of this node.
  int size = 1;
  int master_port = 0;
  StoreAddress store;

  std::string master_address() const { return store.is_local() ? "127.0.0.1" : store.host; }
};

/// Gives the calling process torchrun's variables, and the store's address.
void set_variables(const LaunchOptions& options, const Round& round, int local_rank);

/// Replaces each ${name} in the text.
void substitute(std::string& text, std::string_view name, std::string_view value);

}  // namespace braid
