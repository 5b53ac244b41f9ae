#pragma once

namespace braid::cli {

/// `braid doctor`: runs as one rank of a launcher's job, or starts the ranks itself. Returns the exit status.
int doctor(bool quick);

}  // namespace braid::cli
