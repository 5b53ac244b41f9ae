#include "data/formats/input_file.h"

#include <algorithm>
#include <array>

#include <sys/stat.h>

#include "config/spelling.h"
#include "core/check.h"
#include "core/checksum.h"
#include "data/formats/megatron.h"
#include "data/formats/npy.h"
#include "data/formats/rows.h"
#include "data/formats/token_file.h"
#include "io/folders.h"
#include "io/text_file.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr int64_t inspected_bytes = 16 << 10;

struct SignedFormat {
  std::string_view signature;
  std::string_view name;
  InputFormat format;
};

// These are read out of order, and so cannot be unpacked on the way.
constexpr std::array<SignedFormat, 4> signed_formats{{
    {"PAR1\x15", "a Parquet table", InputFormat::parquet},
    {"ARROW1\0"sv, "an Arrow table", InputFormat::arrow},
    {"\xFF\xFF\xFF\xFF", "an Arrow table", InputFormat::arrow},
    {npy_magic, "a NumPy array", InputFormat::npy},
}};

struct OtherFormat {
  std::string_view signature;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first, as only gzip and zstd are read";

constexpr std::array<OtherFormat, 7> other_formats{{
    {"\xFD\x37zXZ", "xz data", unpack},
    {"BZh91AY&SY", "bzip2 data", unpack},
    {"\x04\x22\x4D\x18", "LZ4 data", unpack},
    {"PK\x03\x04", "a zip archive", "unpack it first, or save a workbook as CSV"},
    {"\xD0\xCF\x11\xE0\xA1\xB1", "an Office document", "save it as CSV or as text"},
    {"%PDF-", "a PDF document", "write its text to a plain UTF-8 file"},
    {"MMIDIDX\0"sv, "a Megatron index", "name it PREFIX.idx, beside its PREFIX.bin"},
}};

// Any bytes make valid ids, so without this check an archive would train without complaint, on the wrong thing.
void require_no_other_format(const fs::path& path, std::string_view head) {
  refuse_lfs_pointer(path, head);
  for (const OtherFormat& format : other_formats) {
    require<DataError>(!head.starts_with(format.signature), "{} is {}, not text or a token file; {}, or leave it out",
                       path.string(), format.name, format.remedy);
  }
}

const SignedFormat* signed_format_of(std::string_view head) {
  const auto found = std::ranges::find_if(
      signed_formats, [&](const SignedFormat& format) { return head.starts_with(format.signature); });
  return found == signed_formats.end() ? nullptr : &*found;
}

std::string head_of(const File& file) {
  std::string head(std::min(file.size(), inspected_bytes), '\0');
  file.read(0, std::as_writable_bytes(std::span(head)));
  return head;
}

// Whether the first line is a JSON object, or starts one that outruns `head`.
bool starts_with_record(std::string_view head) {
  head.remove_prefix(std::min(head.find_first_not_of(" \t\n"), head.size()));
  if (!head.starts_with("{\"") && !head.starts_with("{ \"")) return false;
  const size_t end = head.find('\n');
  return end == head.npos || head[head.find_last_not_of(" \t\n", end)] == '}';
}

bool starts_with_array_of_records(std::string_view head) {
  for (const char mark : {'[', '{', '"'}) {
    const size_t at = head.find_first_not_of(" \t\n");
    if (at == head.npos || head[at] != mark) return false;
    head.remove_prefix(at + 1);
  }
  return true;
}

std::string extension_of(const fs::path& path) { return settings::lower_case(path.extension().string()); }

std::string unpacked_extension(const fs::path& path) {
  const std::string last = extension_of(path);
  return last == ".gz" || last == ".zst" || last == ".zstd" ? extension_of(path.stem()) : last;
}

InputFormat format_by_name(const fs::path& path) {
  const std::string extension = unpacked_extension(path);
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return InputFormat::json;
  if (extension == ".csv" || extension == ".tsv") return InputFormat::csv;
  if (extension == ".parquet") return InputFormat::parquet;
  if (extension == ".arrow" || extension == ".feather") return InputFormat::arrow;
  return InputFormat::text;
}

// OLMo's .npy files are such ids too. Under a name that text may have, it takes a zero byte, which UTF-8 text lacks.
bool may_be_headerless(const fs::path& path, std::string_view head) {
  constexpr std::array other_names{"",     ".dat", ".raw",    ".ids",    ".tok",  ".tokens", ".u16",
                                   ".u32", ".ds",  ".uint16", ".uint32", ".mmap", ".memmap"};
  const std::string extension = unpacked_extension(path);
  if (extension == ".bin" || extension == ".npy") return true;
  return std::ranges::count(other_names, extension) > 0 && head.find('\0') != head.npos;
}

void require_no_packed_binary(const fs::path& path, std::string_view head) {
  require_no_other_format(path, head);
  const SignedFormat* format = signed_format_of(head);
  if (format == nullptr && !(may_be_headerless(path, head) && head.find('\0') != head.npos)) return;
  fail<DataError>("{} is compressed, and holds {}; unpack it first, since only text, JSON and CSV are read that way",
                  path.string(), format != nullptr ? format->name : "token ids, or other binary data");
}

// JSON Lines are often named .txt, or nothing in particular.
void inspect_text(InputFile& input) {
  TextReader reader(input.path);
  input.verbatim = !reader.compressed() && !reader.recoded();
  std::string text;
  reader.read(text, inspected_bytes);
  if (reader.compressed()) require_no_packed_binary(input.path, text);
  require_utf8(whole_characters(text), input.path, 1);
  input.format = format_by_name(input.path);
  if (input.format != InputFormat::text) return;
  if (starts_with_record(text) || (unpacked_extension(input.path).empty() && starts_with_array_of_records(text))) {
    input.format = InputFormat::json;
  }
}

bool is_headerless(const fs::path& path, std::string_view head) {
  if (is_compressed(head) || !may_be_headerless(path, head)) return false;
  return extension_of(path) == ".bin" || !TextReader(path).recoded();
}

void inspect_content(InputFile& input, std::string_view head, const DataConfig& data) {
  require_no_other_format(input.path, head);
  if (is_llmc(head)) {
    input.format = InputFormat::llmc;
  } else if (const SignedFormat* format = signed_format_of(head)) {
    input.format = format->format;
  } else if (is_headerless(input.path, head)) {
    require<DataError>(data.token_type.has_value(),
                       "{} lacks the magic number of a token file, and has no Megatron .idx beside it. If it holds ids "
                       "without a header, set data.token_type to uint16 or uint32. If it is text, name it .txt, and "
                       "save it as UTF-8 if it is UTF-16 without a byte order mark",
                       input.path.string());
    input.format = InputFormat::headerless;
    input.token_type = data.token_type;
    input.stamp += data.token_type == TokenType::uint16 ? "uint16\n" : "uint32\n";
  } else if (const InputFormat named = format_by_name(input.path);
             (named == InputFormat::parquet || named == InputFormat::arrow) && !is_compressed(head)) {
    input.format = named;  // for Arrow to say what is wrong with it
  } else {
    inspect_text(input);
  }
}

// This refuses a file before others are tokenized.
void check_first_record(InputFile& input, const RecordReader& records) {
  if (Row row; open_rows(input, records)->next(row))
    read_row(row, input, records,
             [&](const Record& record) { input.has_records_of_ids = record.kind == Record::Kind::tokens; });
}

}  // namespace

bool is_named_as_records(const fs::path& path) { return format_by_name(path) != InputFormat::text; }

InputFile inspect_file(const fs::path& path, const DataConfig& data) {
  const WatchedFile watched(path);
  const File file = File::open(path);
  InputFile input{.path = path, .bytes = watched.size(), .stamp = stamp_of(path), .parts = {watched}};
  if (path.extension() == ".bin" && is_present(MegatronIndex::path_for(path))) {
    input.format = InputFormat::megatron;
    input.bytes += input.parts.emplace_back(MegatronIndex::path_for(path)).size();
    input.stamp += stamp_of(MegatronIndex::path_for(path));
  } else if (const std::string head = head_of(file); !head.empty()) {
    inspect_content(input, head, data);
  }
  if (input.has_records()) check_first_record(input, RecordReader(data.fields));
  return input;
}

// The start is there for file systems whose clocks are too coarse to tell two writes apart.
std::string stamp_of(const fs::path& file) {
  const File opened = File::open(file);
  struct stat status{};
  require<DataError>(stat(file.c_str(), &status) == 0, "{}: cannot read: it was removed", file.string());
  return fmt::format("{} {} {}.{} {}.{} {}\n", file.string(), status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec,
                     checksum_of(head_of(opened)));
}

}  // namespace braid
