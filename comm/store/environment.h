#pragma once

#include <optional>

#include "comm/store/socket.h"

namespace braid {

/// A process's place in a job, as its launcher's variables give it.
struct RankEnvironment {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  StoreAddress store;
  bool supervised = false;  ///< Whether the launcher hosts the store. Otherwise rank 0 must.
};

/// Asks the innermost launcher: braidrun, torchrun, an MPI's mpirun or srun. Nothing if there is none, or if another
/// than braidrun has started only this process. Throws a ConfigError if variables are missing or malformed, or if a
/// launcher that Braid cannot join has started several processes.
std::optional<RankEnvironment> read_rank_environment();

}  // namespace braid
