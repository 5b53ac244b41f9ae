// Loading UCX takes SIGHUP and the crash signals. This gives them back before any of the program's own code runs.

#include <csignal>
#include <cstdlib>
#include <string_view>

#include <dlfcn.h>
#include <ucs/debug/debug.h>

namespace {

void give_back_signal(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  Dl_info owner{};
  const bool known = dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0;
  // UCX restores what it found, so an ignored signal stays ignored. It warns about one that it has not taken.
  if (known && std::string_view(owner.dli_fname).find("libucs") != std::string_view::npos) {
    ucs_debug_disable_signal(signal);
  }
}

}  // namespace

// Nothing calls it, so the link options name it. UCX keeps what the user has asked it to take.
extern "C" [[gnu::constructor(101)]] void braid_restore_signals() {
  if (std::getenv("UCX_DEBUG_SIGNO") == nullptr) give_back_signal(SIGHUP);
  if (std::getenv("UCX_HANDLE_ERRORS") != nullptr) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) give_back_signal(signal);
}
