// Parquet and Arrow's IPC formats, read a batch at a time on the caller's thread.

#include <algorithm>
#include <set>
#include <vector>

#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/formats/arrow/module.h"
#include "data/formats/arrow/values.h"

namespace braid {
namespace {

using namespace std::string_view_literals;
using Batch = std::shared_ptr<arrow::RecordBatch>;

// Turns the batches of a table into rows.
class TableRows : public RowReader {
 public:
  bool next(Row& row) final {
    while (batch_ == nullptr || index_ == batch_->num_rows()) {
      batch_.reset();  // so that only one is in memory
      batch_ = next_batch();
      if (batch_ == nullptr) return false;
      require_valid_batch();
      index_ = 0;
    }
    row = {"{", ++rows_};
    for (const Column& column : columns_) {
      if (row.json.size() > 1) row.json += ',';
      append_quoted(row.json, column.name);
      row.json += ':';
      try {
        append_cell(row.json, column);
      } catch (const DataError& error) {
        fail<DataError>(R"({}: row {}: "{}" {})", path_, rows_, column.name, error.what());
      }
    }
    row.json += '}';
    ++index_;
    return true;
  }

 protected:
  explicit TableRows(const TableRequest& request)
      : path_(request.path), is_parquet_(request.is_parquet), most_row_bytes_(request.most_row_bytes) {
    file_ = take(arrow::io::ReadableFile::Open(path_, pool()));
    bytes_ = take(file_->GetSize());
  }

  /// Null after the last. It has the columns that select() gave.
  virtual Batch next_batch() = 0;

  // Arrow's default allocator would keep much of what is freed.
  static arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

  /// The numbers of the columns to read. There is one even if none is wanted, so that rows can be counted.
  std::vector<int> select(const arrow::Schema& schema, const TableRequest& request) {
    std::vector<int> selected;
    std::set<std::string> seen;
    for (int i = 0; i < schema.num_fields(); ++i) {
      const std::string& name = schema.field(i)->name();
      const bool wanted = request.reads(name);
      if (!seen.insert(name).second) {
        require<DataError>(!wanted, R"({} has the column "{}" twice; rename or remove one)", path_, name);
        continue;
      }
      columns_.push_back({name, wanted ? std::optional(static_cast<int>(selected.size())) : std::nullopt});
      if (wanted) selected.push_back(i);
    }
    if (selected.empty() && schema.num_fields() > 0) selected.push_back(0);
    selected_ = std::ssize(selected);
    return selected;
  }

  void check(const arrow::Status& status) const {
    if (!status.ok()) refuse(status.message());
  }

  template <class T>
  T take(arrow::Result<T> result) const {
    check(result.status());
    return result.MoveValueUnsafe();
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail<DataError>("{} cannot be read as {}{}: {}; if it is truncated or damaged, copy or write it again", path_,
                    is_parquet_ ? "Parquet" : "Arrow", rows_ > 0 ? fmt::format(" after row {}", rows_) : "",
                    cause.substr(0, std::min<size_t>(cause.find('\n'), 300)));
  }

  /// For progress, where `done` of `total` equal parts were read.
  int64_t share_of_file(int64_t done, int64_t total) const {
    return total <= done ? bytes_ : static_cast<int64_t>(static_cast<double>(done) / total * bytes_);
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  int64_t bytes_ = 0;
  int64_t rows_ = 0;  // that were read

 private:
  struct Column {
    std::string name;
    std::optional<int> place;  // in a batch, if it is read
  };

  // Arrow's readers trust the offsets in a file. This also finds strings that are not UTF-8.
  void require_valid_batch() const {
    if (batch_->num_columns() != selected_) refuse("its columns are not those of its schema");
    const arrow::Status status = batch_->ValidateFull();
    require<DataError>(status.ok(), "{}: rows {} to {} are damaged, or hold text that is not UTF-8: {}; write it again",
                       path_, rows_ + 1, rows_ + batch_->num_rows(), status.message().substr(0, 300));
  }

  void append_cell(std::string& json, const Column& column) const {
    if (!column.place) {
      json += "null";
      return;
    }
    append_value(json, *batch_->column(*column.place), index_, most_row_bytes_);
    if (std::ssize(json) > most_row_bytes_) {
      fail<DataError>("makes the row longer than {}; split it", format_bytes(most_row_bytes_));
    }
  }

  std::string path_;
  bool is_parquet_;
  int64_t most_row_bytes_;
  std::vector<Column> columns_;
  int64_t selected_ = 0;
  Batch batch_;
  int64_t index_ = 0;  // of the next row in it
};

// Pages are read as they are needed, so memory does not follow the size of a row group.
class ParquetRows final : public TableRows {
 public:
  explicit ParquetRows(const TableRequest& request) : TableRows(request) {
    parquet::ReaderProperties pages(pool());
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    arrays.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    reader_ = take(builder.memory_pool(pool())->properties(arrays)->Build());
    metadata_ = reader_->parquet_reader()->metadata();

    std::shared_ptr<arrow::Schema> schema;
    check(reader_->GetSchema(&schema));
    const std::vector<int> selected = select(*schema, request);
    const parquet::SchemaDescriptor& stored = *metadata_->schema();
    for (int leaf = 0; leaf < stored.num_columns(); ++leaf) {
      const int column = stored.group_node()->FieldIndex(*stored.GetColumnRoot(leaf));
      if (std::ranges::binary_search(selected, column)) leaves_.push_back(leaf);
    }
  }

  int64_t offset() const override { return share_of_file(rows_, metadata_->num_rows()); }

 private:
  Batch next_batch() override {
    try {
      while (true) {
        if (Batch batch = group_ ? take(group_->Next()) : nullptr) return batch;
        if (rows_ != promised_rows_) refuse(fmt::format("it promises {} rows up to there", promised_rows_));
        if (groups_ == metadata_->num_row_groups() || leaves_.empty()) return nullptr;
        open_group(groups_++);
      }
    } catch (const parquet::ParquetException& error) {
      refuse(error.what());
    }
  }

  void open_group(int number) {
    constexpr double batch_bytes = 1 << 20;
    constexpr double most_batch_rows = 256;  // since a value that repeats is stored once, and so not counted below
    const std::unique_ptr<parquet::RowGroupMetaData> group = metadata_->RowGroup(number);
    double bytes = 1;
    for (const int leaf : leaves_) bytes += static_cast<double>(group->ColumnChunk(leaf)->total_uncompressed_size());
    const double rows = batch_bytes / std::max(bytes, 1.0) * static_cast<double>(group->num_rows());
    reader_->set_batch_size(static_cast<int64_t>(std::clamp(rows, 1.0, most_batch_rows)));
    promised_rows_ += group->num_rows();
    group_.reset();
    group_ = take(reader_->GetRecordBatchReader({number}, leaves_));
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> leaves_;  // Parquet stores a nested column as its leaves
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int groups_ = 0;             // that were opened
  int64_t promised_rows_ = 0;  // by those
};

// Both readers are opened twice, since they take the columns to read before they tell the schema.
class IpcRows final : public TableRows {
 public:
  explicit IpcRows(const TableRequest& request) : TableRows(request) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool();
    options.use_threads = false;
    options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
    if (bytes_at(0, 6) == "ARROW1") {
      options.included_fields = select(*take(FileReader::Open(file_, options))->schema(), request);
      indexed_ = take(FileReader::Open(file_, options));
      return;
    }
    // Without this, a stream that was cut between two batches would lose the rest in silence.
    if (bytes_ < 8 || bytes_at(bytes_ - 8, 8) != "\xFF\xFF\xFF\xFF\0\0\0\0"sv) refuse("it lacks the end of a stream");
    options.included_fields = select(*open_stream(options)->schema(), request);
    stream_ = open_stream(options);
  }

  int64_t offset() const override {
    return indexed_ ? share_of_file(batches_, indexed_->num_record_batches()) : take(file_->Tell());
  }

 private:
  using FileReader = arrow::ipc::RecordBatchFileReader;

  std::string bytes_at(int64_t offset, int64_t count) const { return take(file_->ReadAt(offset, count))->ToString(); }

  std::shared_ptr<arrow::RecordBatchReader> open_stream(const arrow::ipc::IpcReadOptions& options) const {
    check(file_->Seek(0));
    return take(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
  }

  Batch next_batch() override {
    if (indexed_) {
      return batches_ < indexed_->num_record_batches() ? take(indexed_->ReadRecordBatch(batches_++)) : nullptr;
    }
    Batch batch = take(stream_->Next());
    if (batch == nullptr && offset() < bytes_) refuse("more follows the end of its stream, as if files were joined");
    return batch;
  }

  std::shared_ptr<FileReader> indexed_;
  int batches_ = 0;  // that were read of it
  std::shared_ptr<arrow::RecordBatchReader> stream_;
};

}  // namespace
}  // namespace braid

braid::RowReader* braid_open_table(const char* interface, const braid::TableRequest& request) {
  if (std::string_view(interface) != BRAID_ARROW_INTERFACE) return nullptr;
  if (request.is_parquet) return new braid::ParquetRows(request);
  return new braid::IpcRows(request);
}
