#include "tests/emulated_gpu/kernels/counting.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <vector>

#include <boost/core/demangle.hpp>
#include <dlfcn.h>
#include <link.h>

#include "tests/emulated_gpu/kernels/intrinsics.h"

namespace braid::emulated {
namespace {

using Interval = std::pair<uintptr_t, uintptr_t>;

std::optional<std::array<std::vector<Interval>, 2>> accesses;  // the counted launch's reads, then its writes

Launches measure(std::vector<Interval>& intervals) {
  std::ranges::sort(intervals);
  Launches traffic;
  uintptr_t covered = 0;
  for (const auto& [begin, end] : intervals) {
    traffic.bytes += static_cast<int64_t>(end - begin);
    traffic.distinct_bytes += static_cast<int64_t>(std::max(end, covered) - std::max(begin, covered));
    covered = std::max(covered, end);
  }
  return traffic;
}

template <class T>
std::vector<T> read_table(std::ifstream& file, uint64_t offset, uint64_t bytes) {
  std::vector<T> table(bytes / sizeof(T));
  file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char*>(table.data()), static_cast<std::streamsize>(bytes));
  return table;
}

/// Kernels are local symbols, which dladdr() does not know, so this reads the symbol table of the function's file.
std::string symbol_at(const void* function) {
  Dl_info unused{};
  link_map* binary = nullptr;
  dladdr1(function, &unused, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP);
  std::ifstream file(*binary->l_name != '\0' ? binary->l_name : "/proc/self/exe", std::ios::binary);
  const auto header = read_table<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections = read_table<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    const Elf64_Shdr& names = sections[section.sh_link];
    for (const Elf64_Sym& symbol : read_table<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
      const bool here = binary->l_addr + symbol.st_value == reinterpret_cast<uintptr_t>(function);
      if (!here || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      return boost::core::demangle(&read_table<char>(file, names.sh_offset, names.sh_size)[symbol.st_name]);
    }
  }
  return "unnamed";
}

/// From "void scope::(anonymous namespace)::name<arguments>(parameters)".
std::string bare_name(std::string symbol) {
  constexpr std::string_view anonymous = "(anonymous namespace)";
  if (const size_t start = symbol.find(anonymous); start != symbol.npos) symbol.erase(start, anonymous.size());
  symbol = symbol.substr(0, symbol.find_first_of("<("));
  return symbol.substr(symbol.find_last_of(": ") + 1);
}

}  // namespace

void note_access(const void* address, size_t bytes, bool writes) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  if (accesses) (*accesses)[writes].emplace_back(begin, begin + bytes);
}

void count_launch(Counts& counts, const void* kernel, const std::function<void()>& run) {
  static auto& names = *new std::map<const void*, std::string>;
  if (!names.contains(kernel)) names[kernel] = bare_name(symbol_at(kernel));
  Launches& launches = counts.kernels[names[kernel]];
  ++launches.count;
  auto& noted = accesses.emplace();
  run();
  for (std::vector<Interval>& intervals : noted) launches += measure(intervals);
  accesses.reset();
}

}  // namespace braid::emulated
