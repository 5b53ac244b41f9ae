#include "comm/ucx/settings.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include <link.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "comm/descriptor.h"
#include "comm/store/socket.h"
#include "comm/ucx/collectives.h"
#include "core/check.h"

namespace braid::ucx {
namespace {

bool has_system_v_memory() {
  constexpr size_t needed_bytes = 16 << 20;
  const int segment = shmget(IPC_PRIVATE, needed_bytes, IPC_CREAT | 0600);
  if (segment >= 0) shmctl(segment, IPC_RMID, nullptr);
  return segment >= 0;
}

// Never cross-memory attach, which containers deny and which aborts the survivors when a peer dies. POSIX shared
// memory needs a large /dev/shm and leaks files there, so it is only the last resort of a job on one machine. TCP would
// open ports there that any user can reach.
std::string default_transports(const World& world) {
  const auto answers = world.all_gather("ucx::make_transport", has_system_v_memory() ? "yes" : "no");
  const bool shared_memory = std::ranges::count(answers, "no") == 0;
  if (world.local_size() < world.size()) return shared_memory ? "^cma,posix" : "^cma,posix,sysv";
  return shared_memory ? "sysv,self" : "posix,self";
}

bool allows_tcp(const std::string& transports) {
  const bool listed = transports.find("tcp") != std::string::npos;
  return transports == "all" || listed != transports.starts_with('^');
}

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// Naming an interface hides all other devices from UCX, so this adds the active RDMA ports that can be relied on: those
// of the interface itself, and InfiniBand's, which need no route. Such as ",mlx5_0:1".
std::string rdma_ports(const std::string& interface) {
  namespace fs = std::filesystem;
  std::string names;
  std::error_code ignored;
  for (const fs::path& device : fs::directory_iterator("/sys/class/infiniband", ignored)) {
    if (!fs::exists("/dev/infiniband", ignored)) break;  // a container sees the host's devices, but cannot open them
    const bool own = fs::exists(device / "device/net" / interface, ignored);
    for (const fs::path& port : fs::directory_iterator(device / "ports", ignored)) {
      if (!first_line(port / "state").ends_with(" ACTIVE")) continue;
      if (own || first_line(port / "link_layer") == "InfiniBand") {
        names += "," + device.filename().string() + ":" + port.filename().string();
      }
    }
  }
  return names;
}

}  // namespace

Settings choose_settings(const World& world) {
  Settings settings;
  const auto choose = [&](const std::string& name, const std::string& fallback) {
    const char* value = std::getenv(("UCX_" + name).c_str());
    return settings[name] = value != nullptr ? value : fallback;
  };
  const std::string transports = choose("TLS", default_transports(world));
  if (const std::string interface = job_interface(world); !interface.empty() && allows_tcp(transports)) {
    choose("NET_DEVICES", world.local_size() == world.size() ? interface : interface + rdma_ports(interface));
  }
  // Chunks need no handshake, since few are in flight. Anything larger waits for its receive instead of being buffered.
  choose("RNDV_THRESH", std::to_string(largest_chunk_bytes + 1));
  return settings;
}

namespace {

int private_shmget(key_t key, size_t bytes, int flags) { return shmget(key, bytes, flags & ~(S_IRWXG | S_IRWXO)); }

/// An entry of a library's global offset table, which holds the address of an imported function.
struct Import {
  uintptr_t address;
  bool read_only;  ///< The loader has protected its page after filling it in (RELRO).
};

template <class T>
T* at_address(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): ELF gives addresses as integers
}

uintptr_t page_of(uintptr_t address) { return address - address % getpagesize(); }

std::vector<Import> imports_of(const dl_phdr_info& library, std::string_view function) {
  std::map<Elf64_Sxword, Elf64_Xword> dynamic;  // by tag. glibc has made its addresses absolute.
  uintptr_t protected_begin = 0;
  uintptr_t protected_end = 0;
  for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    const uintptr_t start = library.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO) {
      protected_begin = page_of(start);
      protected_end = page_of(start + segment.p_memsz);
    } else if (segment.p_type == PT_DYNAMIC) {
      for (const auto* entry = at_address<Elf64_Dyn>(start); entry->d_tag != DT_NULL; ++entry) {
        dynamic[entry->d_tag] = entry->d_un.d_val;
      }
    }
  }

  const auto* symbols = at_address<Elf64_Sym>(dynamic[DT_SYMTAB]);
  const char* names = at_address<char>(dynamic[DT_STRTAB]);
  std::vector<Import> imports;
  for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
    for (const auto& entry : std::span(at_address<Elf64_Rela>(dynamic[table]), dynamic[bytes] / sizeof(Elf64_Rela))) {
      if (names + symbols[ELF64_R_SYM(entry.r_info)].st_name != function) continue;
      const uintptr_t address = library.dlpi_addr + entry.r_offset;
      imports.push_back({address, protected_begin <= address && address < protected_end});
    }
  }
  return imports;
}

void redirect_shmget() {
  std::vector<dl_phdr_info> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* all) {
        static_cast<std::vector<dl_phdr_info>*>(all)->push_back(*library);
        return 0;
      },
      &libraries);

  bool redirected = false;
  for (const dl_phdr_info& library : libraries) {
    if (std::string_view(library.dlpi_name).find("/libucs") == std::string_view::npos) continue;
    for (const Import& import : imports_of(library, "shmget")) {
      const auto protect = [&](int rights) {
        if (!import.read_only) return;
        check_system(mprotect(at_address<void>(page_of(import.address)), getpagesize(), rights),
                     "make UCX's shared memory private");
      };
      protect(PROT_READ | PROT_WRITE);
      *at_address<decltype(&private_shmget)>(import.address) = private_shmget;
      protect(PROT_READ);
      redirected = true;
    }
  }
  require<CommError>(redirected, "cannot make UCX's shared memory private: Braid needs UCX as a shared library");
}

}  // namespace

void make_shared_memory_private() {
  static std::once_flag done;
  std::call_once(done, redirect_shmget);
}

}  // namespace braid::ucx
