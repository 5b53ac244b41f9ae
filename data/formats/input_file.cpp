#include "data/formats/input_file.h"

#include <algorithm>
#include <array>

#include <sys/stat.h>

#include "core/check.h"
#include "core/checksum.h"
#include "data/formats/json_lines.h"
#include "data/formats/megatron.h"
#include "data/formats/token_file.h"
#include "io/folders.h"
#include "io/text_file.h"

namespace braid {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr int64_t inspected_bytes = 16 << 10;

struct OtherFormat {
  std::string_view signature;
  std::string_view name;
  std::string_view remedy;
};

constexpr std::string_view unpack = "unpack it first, as only gzip is read";
constexpr std::string_view extract = "write its text to a plain UTF-8 file";
constexpr std::string_view retokenize = "write its ids as an llm.c or Megatron token file";

constexpr std::array<OtherFormat, 10> other_formats{{
    {"\x28\xB5\x2F\xFD", "Zstandard data", unpack},
    {"\xFD\x37zXZ", "xz data", unpack},
    {"BZh91AY&SY", "bzip2 data", unpack},
    {"PK\x03\x04", "a zip archive", unpack},
    {"PAR1\x15", "a Parquet table", extract},
    {"ARROW1\0"sv, "an Arrow table", extract},
    {"\xFF\xFF\xFF\xFF", "an Arrow table", extract},
    {"%PDF-", "a PDF document", extract},
    {"\x93NUMPY", "a NumPy array", retokenize},
    {"MMIDIDX\0"sv, "a Megatron index", "name it PREFIX.idx, beside its PREFIX.bin"},
}};

// Any bytes make valid ids, so without this check an archive would train without complaint, on the wrong thing.
void require_no_other_format(const fs::path& path, std::string_view head) {
  refuse_lfs_pointer(path, head);
  for (const OtherFormat& format : other_formats) {
    require<DataError>(!head.starts_with(format.signature), "{} is {}, not text or a token file; {}, or leave it out",
                       path.string(), format.name, format.remedy);
  }
  require<DataError>(path.extension() != ".bin",
                     "{} lacks the magic number of an llm.c token file, and has no Megatron .idx beside it; add one of "
                     "those, or rename it if it is text",
                     path.string());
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

fs::path unpacked_extension(const fs::path& path) {
  return (path.extension() == ".gz" ? path.stem() : path).extension();
}

// JSON Lines are often named .json, or nothing in particular.
void inspect_text(InputFile& input) {
  TextReader reader(input.path);
  input.verbatim = !reader.compressed() && !reader.recoded();
  const fs::path extension = unpacked_extension(input.path);
  require<DataError>(extension != ".csv" && extension != ".tsv",
                     "{} is a table, which Braid does not read; write its rows as JSON Lines, or rename it to .txt if "
                     "it is meant as plain text",
                     input.path.string());
  std::string text;
  reader.read(text, inspected_bytes);
  if (reader.compressed()) require_no_other_format(input.path, text);
  require_utf8(whole_characters(text), input.path, 1);
  if (!is_named_as_records(input.path) && !starts_with_record(text)) return;
  input.format = InputFormat::records;
  const size_t start = text.find_first_not_of(" \t\n");
  if (start == text.npos) return;
  require<DataError>(extension == ".json" ? starts_with_record(text) : text[start] != '[',
                     "{} is JSON, but not one object a line; make JSON Lines of it, such as with jq -c '.[]'",
                     input.path.string());
  while (text.find('\n', start) == text.npos && std::ssize(text) <= most_line_bytes) {
    if (!reader.read(text, std::ssize(text))) break;
  }
  const std::string_view first_lines = std::string_view(text).substr(0, text.find('\n', start));
  parse_records(first_lines, input.path, 1, [](const Record&) {});  // refuses it before other files are tokenized
}

}  // namespace

bool is_named_as_records(const fs::path& path) {
  const fs::path extension = unpacked_extension(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

InputFile inspect_file(const fs::path& path) {
  const WatchedFile watched(path);
  const File file = File::open(path);
  InputFile input{.path = path, .bytes = watched.size(), .stamp = stamp_of(path), .parts = {watched}};
  if (path.extension() == ".bin" && is_present(MegatronIndex::path_for(path))) {
    input.format = InputFormat::megatron;
    input.bytes += input.parts.emplace_back(MegatronIndex::path_for(path)).size();
    input.stamp += stamp_of(MegatronIndex::path_for(path));
  } else if (const std::string head = head_of(file); is_llmc(head)) {
    input.format = InputFormat::llmc;
  } else if (!head.empty()) {
    require_no_other_format(path, head);
    inspect_text(input);
  }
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
