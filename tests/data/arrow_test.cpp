// Parquet and Arrow files, as Arrow's own writers make them.

#include <arrow/array.h>
#include <arrow/extension/json.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/writer.h>
#include <arrow/json/from_string.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>

#include "data/formats/rows.h"
#include "tests/data/fixture.h"

namespace braid::test {
namespace {

using Values = std::shared_ptr<arrow::Array>;
using Columns = std::vector<std::pair<std::string, Values>>;
using Texts = std::vector<std::string>;

enum class Kind : std::uint8_t { parquet, file, stream };
constexpr std::array kinds{Kind::parquet, Kind::file, Kind::stream};

Values values(const std::shared_ptr<arrow::DataType>& type, const std::string& json) {
  return arrow::json::ArrayFromJSONString(type, json).ValueOrDie();
}

Values strings(const std::string& json) { return values(arrow::utf8(), json); }

/// In row groups or batches of two rows.
std::string serialize(const Columns& columns, Kind kind) {
  arrow::FieldVector fields;
  arrow::ArrayVector arrays;
  for (const auto& [name, array] : columns) {
    fields.push_back(arrow::field(name, array->type()));
    arrays.push_back(array);
  }
  const auto table = arrow::Table::Make(arrow::schema(fields), arrays);
  const auto sink = arrow::io::BufferOutputStream::Create().ValueOrDie();
  if (kind == Kind::parquet) {
    const auto pages = parquet::WriterProperties::Builder().compression(arrow::Compression::SNAPPY)->build();
    const auto schema = parquet::ArrowWriterProperties::Builder().store_schema()->build();
    EXPECT_TRUE(parquet::arrow::WriteTable(*table, arrow::default_memory_pool(), sink, 2, pages, schema).ok());
  } else {
    const auto writer = (kind == Kind::file ? arrow::ipc::MakeFileWriter(sink, table->schema())
                                            : arrow::ipc::MakeStreamWriter(sink, table->schema()))
                            .ValueOrDie();
    EXPECT_TRUE(writer->WriteTable(*table, 2).ok() && writer->Close().ok());
  }
  return sink->Finish().ValueOrDie()->ToString();
}

class Tables : public DataTest {
 protected:
  Texts rows_of(const Columns& columns, Kind kind) {
    const InputFile file{folder_.write("table", serialize(columns, kind)),
                         kind == Kind::parquet ? InputFormat::parquet : InputFormat::arrow};
    const RecordReader records;
    const auto rows = open_rows(file, records);
    Texts texts;
    for (Row row; rows->next(row);) texts.push_back(row.json);
    return texts;
  }

  void expect_json(const Values& column, const Texts& expected, std::span<const Kind> in = kinds) {
    Texts rows;
    for (const std::string& value : expected) rows.push_back(fmt::format(R"({{"tools":{}}})", value));
    for (const Kind kind : in) EXPECT_EQ(rows_of({{"tools", column}}, kind), rows) << column->type()->ToString();
  }
};

TEST_F(Tables, GiveTheSamplesOfJsonLines) {
  use_letters();
  const auto message = arrow::struct_({{"role", arrow::utf8()}, {"content", arrow::utf8()}});
  const std::string chat = R"([{"role": "user", "content": "q"}, {"role": "assistant", "content": "é\n"}])";
  folder_.write("a.jsonl", fmt::format(R"({{"messages": {0}}} {{"text": "x"}} {{"messages": {0}}})", chat));
  const Columns columns{{"meta", values(message, R"([["a", "b"], null, ["c", "d"]])")},
                        {"messages", values(arrow::list(message), fmt::format("[{0}, null, {0}]", chat))},
                        {"id", values(arrow::int64(), "[1, 2, 3]")},
                        {"text", strings(R"([null, "x", null])")}};
  for (const Kind kind : kinds) {
    folder_.write("table", serialize(columns, kind));
    EXPECT_EQ(stream_of({"table"}), stream_of({"a.jsonl"}));
    EXPECT_EQ(rows_of(columns, kind).at(1), R"({"meta":null,"messages":null,"id":null,"text":"x"})");
  }
}

TEST_F(Tables, EveryTypeBecomesJson) {
  using namespace arrow;
  for (const auto& type : {utf8(), large_utf8(), utf8_view(), dictionary(int32(), utf8())}) {
    expect_json(values(type, R"(["a\"\u0000", null, "longer than twelve"])"),
                {R"("a\"\u0000")", "null", R"("longer than twelve")"});
  }
  for (const auto& type : {list(int8()), large_list(int8()), fixed_size_list(int8(), 2)}) {
    expect_json(values(type, "[[1, 2], [3, null], [-5, 65]]"), {"[1,2]", "[3,null]", "[-5,65]"});
  }
  expect_json(values(struct_({{"z", boolean()}, {"m", null()}, {"a", float64()}}),
                     "[[true, null, 1], [null, null, 0.1], [false, null, NaN]]"),
              {R"({"z":true,"a":1.0})", R"({"a":0.1})", R"({"z":false})"});
  expect_json(values(map(utf8(), int32()), R"([[["b", 1], ["a", null]], [], [["c", 3]]])"),
              {R"({"b":1,"a":null})", "{}", R"({"c":3})"});
  expect_json(values(map(int32(), float32()), "[[[7, 0.1]]]"), {R"({"7":0.1})"});
  expect_json(values(uint64(), "[18446744073709551615]"), {"18446744073709551615"});
  expect_json(values(decimal128(5, 2), R"(["1.50"])"), {"1.50"});
  expect_json(values(date32(), "[1]"), {R"("1970-01-02")"});
  expect_json(values(binary(), R"(["png"])"), {R"({"binary":true})"});
  expect_json(ExtensionType::WrapArray(extension::json(), strings(R"(["{\"b\": [null]}", null, "\"a\""])")),
              {R"({"b": [null]})", "null", R"("a")"});

  const std::array ipc{Kind::file, Kind::stream};
  expect_json(values(list_view(int8()), "[[1], [], [2, 3]]"), {"[1]", "[]", "[2,3]"}, ipc);
  const FieldVector members{field("number", int8()), field("word", utf8())};
  for (const auto& type : {sparse_union(members), dense_union(members)}) {
    expect_json(values(type, R"([[0, 5], [1, "a"], [1, "b"]])"), {"5", R"("a")", R"("b")"}, ipc);
  }
  expect_json(RunEndEncodedArray::Make(3, values(int32(), "[1, 3]"), strings(R"(["a", "b"])")).ValueOrDie(),
              {R"("a")", R"("b")", R"("b")"}, ipc);
}

TEST_F(Tables, BadValuesAreRefusedByRow) {
  const Values texts = strings(R"(["ab", "cd", "ef"])");
  const Values latin = values(arrow::binary(), "[\"ab\", \"cd\", \"caf\xE9\"]")->View(arrow::utf8()).ValueOrDie();
  const Values json =
      arrow::ExtensionType::WrapArray(arrow::extension::json(), strings(R"([null, null, "1,\"a\":2"])"));
  const std::vector<std::tuple<Columns, std::string, std::string>> cases{
      {{{"prompt", texts}, {"completion", strings(R"(["a", "b", null])")}}, "row 3: ", "\"completion\""},
      {{{"body", texts}, {"id", texts}}, "row 1: ", "\"body\""},
      {{{"text", values(arrow::binary(), R"(["abc"])")}}, "row 1: ", "\"text\""},
      {{{"text", texts}, {"text", texts}}, "\"text\" twice", "rename"},
      {{{"text", latin}}, "rows 3 to 3", "not UTF-8"},
      {{{"text", texts}, {"tools", json}}, "row 3: \"tools\"", "type JSON"},
      {{{"text", texts}, {"label", values(arrow::float32(), "[null, NaN, Inf]")}}, "row 3: \"label\"", "infinite"}};
  for (const auto& [columns, place, cause] : cases) {
    for (const Kind kind : kinds) {
      folder_.write("table", serialize(columns, kind));
      EXPECT_TRUE(refused("table", {"table", place, cause}));
    }
  }
}

TEST_F(Tables, AFileThatWasCutAnywhereIsRefused) {
  for (const Kind kind : kinds) {
    const std::string whole = serialize({{"text", strings(R"(["ab", "cd", "ef"])")}}, kind);
    for (size_t size = 8; size < whole.size(); size += 8) {
      folder_.write("table", whole.substr(0, size));
      EXPECT_TRUE(refused("table", {"table cannot be read as", "truncated"})) << size;
    }
  }
  const std::string stream = serialize({{"text", strings(R"(["abc"])")}}, Kind::stream);
  folder_.write("table", stream + stream);
  EXPECT_TRUE(refused("table", {"joined"}));
  folder_.write("a.parquet", "<html>Not found</html>");
  EXPECT_TRUE(refused("a.parquet", {"a.parquet cannot be read as Parquet"}));
}

TEST_F(Tables, ASavedDataSetIsTheShardsThatItLists) {
  const auto write = [&](const std::string& name, const char* text) {
    folder_.write(name, serialize({{"text", strings(fmt::format(R"(["{}"])", text))}}, Kind::stream));
  };
  write("d/train/data-0.arrow", "ab");
  write("d/train/data-1.arrow", "cd");
  write("d/train/cache-12.arrow", "ab");
  write("d/test/data-0.arrow", "xy");
  folder_.write("d/train/state.json",
                R"({"_data_files": [{"filename": "data-0.arrow"}, {"filename": "data-1.arrow"}]})");
  folder_.write("d/dataset_dict.json", R"({"splits": ["train", "test"]})");
  EXPECT_EQ(text_of({"d"}), "abcd");
  EXPECT_TRUE(contains(open({"d"}, 1).notes.at(0), {"train/cache-12.arrow (not in state.json)"}));
  EXPECT_EQ(text_of({"d/train/cache-*"}), "ab");
  std::filesystem::remove(folder_ / "d/train/data-1.arrow");
  EXPECT_TRUE(refused("d", {"lacks data-1.arrow"}));
}

TEST_F(Tables, AChangedFileIsTokenizedAgain) {
  config_.data.cache_dir = folder_ / "cache";
  for (const char* text : {"abc", "xyz"}) {
    folder_.write("a.parquet", serialize({{"text", strings(fmt::format(R"(["{}"])", text))}}, Kind::parquet));
    EXPECT_EQ(text_of({"a.parquet"}), text);
    EXPECT_EQ(open({"a.parquet"}, 1).train_files.at(0).path(), folder_ / "a.parquet");
  }
}

}  // namespace
}  // namespace braid::test
