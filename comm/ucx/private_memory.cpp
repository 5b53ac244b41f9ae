#include "comm/ucx/private_memory.h"

#include <cstdint>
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
#include "core/check.h"

namespace braid::ucx {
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
