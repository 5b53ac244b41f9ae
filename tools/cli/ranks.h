#pragma once

#include <functional>
#include <string>
#include <vector>

#include <braid/braid.h>

namespace braid::cli {

/// What a rank does. Returns its exit status.
using RankBody = std::function<int(const Config&, const World&)>;

/// Runs `body` as a rank of the launcher's job, if one started this process. Otherwise it runs it here, or has as many
/// copies of this program as the layout needs run `arguments`. It resolves parallel.auto first.
int run_on_ranks(const std::function<Config(bool launched)>& load, const RankBody& body,
                 const std::vector<std::string>& arguments);

}  // namespace braid::cli
