#include <csignal>
#include <string_view>

#include <dlfcn.h>
#include <ucs/debug/debug.h>

#include "braid/comm/launch.h"

namespace braid {

void reclaim_signals() {
  for (const int signal : {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    Dl_info owner{};
    const bool known = dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0;
    // UCX restores what it found, so an ignored signal stays ignored. It warns about one that it has not taken.
    if (known && std::string_view(owner.dli_fname).find("libucs") != std::string_view::npos) {
      ucs_debug_disable_signal(signal);
    }
  }
}

}  // namespace braid
