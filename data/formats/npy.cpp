#include "data/formats/npy.h"

#include <charconv>
#include <map>

#include "core/check.h"

namespace braid {
namespace {

[[noreturn]] void refuse_npy(const File& file, std::string_view fault) {
  fail<DataError>("{} is a NumPy array {}", file.path().string(), fault);
}

// The header is a dictionary in Python's syntax: {'descr': '<u2', 'fortran_order': False, 'shape': (3, 4), }
// This gives all from the value of `key` onward.
std::string_view npy_entry(const File& file, std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t value = colon == header.npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (value == header.npos) refuse_npy(file, fmt::format("whose header lacks {}; write it again", key));
  return header.substr(value);
}

// An id above 2^31 is past any vocabulary whatever its sign, so wide unsigned types are read as signed ones.
IdType npy_id_type(const File& file, std::string_view entry) {
  using enum IdType;
  const std::map<std::string_view, IdType> types{{"u1", u8},  {"i1", i8},  {"u2", u16}, {"i2", i16},
                                                 {"u4", i32}, {"i4", i32}, {"u8", i64}, {"i8", i64}};
  constexpr std::string_view remedy = "save the ids as integers, such as with astype('<u4')";
  if (entry.front() == '[') refuse_npy(file, fmt::format("with named fields; {}", remedy));
  const std::string_view code = entry.substr(1, std::min<size_t>(entry.find(entry.front(), 1) - 1, 16));
  if (code.size() < 2) refuse_npy(file, "whose type is damaged; write it again");
  const auto type = types.find(code.substr(1));
  if (type != types.end() && (code.front() != '>' || size_of(type->second) == 1)) return type->second;
  const std::map<char, std::string_view> kinds{{'f', "floats"},  {'b', "booleans"}, {'O', "Python objects"},
                                               {'U', "strings"}, {'S', "strings"},  {'c', "complex numbers"}};
  const std::string_view kind = type != types.end()       ? "big-endian integers"
                                : kinds.contains(code[1]) ? kinds.at(code[1])
                                                          : "another type";
  refuse_npy(file, fmt::format("of {} ({}); {}", kind, code, remedy));
}

std::vector<int64_t> npy_shape(const File& file, std::string_view entry) {
  std::vector<int64_t> shape;
  const size_t end = entry.find(')');
  if (!entry.starts_with('(') || end == entry.npos) refuse_npy(file, "whose shape is damaged; write it again");
  for (size_t at = 1; (at = entry.find_first_not_of(", L", at)) < end;) {  // Python 2 wrote 3L
    const auto [after, error] = std::from_chars(entry.data() + at, entry.data() + end, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) refuse_npy(file, "whose shape is damaged; write it again");
    at = after - entry.data();
  }
  return shape;
}

}  // namespace

NpyHeader NpyHeader::read(const File& file) {
  constexpr int64_t most_header_bytes = 1 << 20;
  constexpr std::string_view cut = "that ends within its header; copy or write it again";
  if (file.size() < 12) refuse_npy(file, cut);
  const int version = read_array<std::uint8_t>(file, {0, 1}, npy_magic.size()).front();
  if (version < 1 || version > 3) refuse_npy(file, fmt::format("of version {}, but Braid reads 1 to 3", version));
  const int64_t start = version == 1 ? 10 : 12;
  const int64_t length =
      version == 1 ? read_array<uint16_t>(file, {0, 1}, 8).front() : read_array<uint32_t>(file, {0, 1}, 8).front();
  if (start + length > file.size()) refuse_npy(file, cut);
  const std::vector<char> letters = read_array<char>(file, {0, std::min(length, most_header_bytes)}, start);
  const std::string_view text(letters.data(), letters.size());

  NpyHeader header{start + length, npy_id_type(file, npy_entry(file, text, "descr"))};
  const std::vector<int64_t> shape = npy_shape(file, npy_entry(file, text, "shape"));
  if (shape.empty() || shape.size() > 2) {
    refuse_npy(file, fmt::format("of {} dimensions; save one run of ids, or one row for each document", shape.size()));
  }
  if (shape.size() == 2) {
    header.row_tokens = shape.back();
    if (npy_entry(file, text, "fortran_order").starts_with("True") && std::ranges::min(shape) > 1) {
      refuse_npy(file, "in Fortran order; save numpy.ascontiguousarray() of it");
    }
  }
  const int64_t held = file.size() - header.bytes;
  int64_t promised = 0;
  const bool overflows = __builtin_mul_overflow(shape.front(), header.row_tokens.value_or(1), &header.tokens) ||
                         __builtin_mul_overflow(header.tokens, size_of(header.type), &promised);
  if (overflows || held < promised) refuse_npy(file, "that is truncated; copy or write it again");
  if (held > promised) refuse_npy(file, "with more bytes after it; save one array in each file");
  return header;
}

}  // namespace braid
