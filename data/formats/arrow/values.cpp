#include "data/formats/arrow/values.h"

#include <cmath>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <arrow/util/ree_util.h>
#include <arrow/visit_array_inline.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <braid/core/text.h>
#include "core/check.h"
#include "data/formats/row_reader.h"

namespace braid {
namespace {

template <class Array, class... Types>
concept ArrayOf = (std::is_same_v<typename Array::TypeClass, Types> || ...);

// No string, which a column of bytes named "text" would pass on as the text to train on.
constexpr std::string_view binary_placeholder = R"({"binary":true})";

class ValueWriter {
 public:
  ValueWriter(std::string& json, int64_t most_bytes) : json_(json), most_bytes_(most_bytes) {}

  /// False if the value is missing, for which it writes null.
  bool write(const arrow::Array& array, int64_t index) {
    Visitor visitor{*this, index};
    // Unions, runs and dictionaries may also hold their nulls further in.
    if (array.type_id() == arrow::Type::NA || array.IsNull(index)) return write_missing();
    const arrow::Status status = arrow::VisitArrayInline(array, &visitor);
    if (!status.ok()) fail<DataError>("has the type {}, which Braid does not read", array.type()->ToString());
    return visitor.present;
  }

 private:
  struct Visitor {
    ValueWriter& writer;
    int64_t index;
    bool present = false;

    template <class Array>
    arrow::Status Visit(const Array& array) {
      present = writer.write_typed(array, index);
      return arrow::Status::OK();
    }
  };

  template <class Array>
  bool write_typed(const Array& array, int64_t index) {
    using namespace arrow;
    using ArrowType = typename Array::TypeClass;
    if constexpr (ArrayOf<Array, StringType, LargeStringType, StringViewType>) {
      append_quoted(json_, array.GetView(index));
    } else if constexpr (ArrayOf<Array, BinaryType, LargeBinaryType, BinaryViewType, FixedSizeBinaryType>) {
      json_ += binary_placeholder;
    } else if constexpr (ArrayOf<Array, BooleanType> || is_integer_type<ArrowType>::value) {
      json_ += fmt::to_string(array.Value(index));
    } else if constexpr (ArrayOf<Array, FloatType, DoubleType>) {
      return write_real(array.Value(index));
    } else if constexpr (ArrayOf<Array, HalfFloatType>) {
      return write_real(util::Float16::FromBits(array.Value(index)).ToFloat());
    } else if constexpr (is_decimal_type<ArrowType>::value) {
      json_ += array.FormatValue(index);
    } else if constexpr (ArrayOf<Array, ListType, LargeListType, ListViewType, LargeListViewType, FixedSizeListType>) {
      write_list(*array.values(), array.value_offset(index), array.value_length(index));
    } else if constexpr (ArrayOf<Array, MapType>) {
      write_map(array, index);
    } else if constexpr (ArrayOf<Array, StructType>) {
      write_struct(array, index);
    } else if constexpr (ArrayOf<Array, DictionaryType>) {
      return write(*array.dictionary(), array.GetValueIndex(index));
    } else if constexpr (ArrayOf<Array, SparseUnionType>) {
      return write(*array.field(array.child_id(index)), index);
    } else if constexpr (ArrayOf<Array, DenseUnionType>) {
      return write(*array.field(array.child_id(index)), array.value_offset(index));
    } else if constexpr (ArrayOf<Array, RunEndEncodedType>) {
      return write(*array.values(), ree_util::FindPhysicalIndex(ArraySpan(*array.data()), index, array.offset()));
    } else if constexpr (ArrayOf<Array, ExtensionType>) {
      if (array.extension_type()->extension_name() != "arrow.json") return write(*array.storage(), index);
      write_embedded(*array.storage(), index);
    } else {  // dates, times and spans of time
      append_quoted(json_, array.GetScalar(index).ValueOrDie()->ToString());
    }
    return true;
  }

  bool write_missing() {
    json_ += "null";
    return false;
  }

  // NaN is how pandas marks a missing number. A whole number keeps its point, as Python writes it.
  template <class Real>
  bool write_real(Real value) {
    if (std::isnan(value)) return write_missing();
    require<DataError>(std::isfinite(value), "holds an infinite number, which no record can; replace it");
    const std::string text = fmt::to_string(value);
    json_ += text;
    if (text.find_first_of(".e") == text.npos) json_ += ".0";
    return true;
  }

  // Unchecked, a broken value could add fields to the object around it.
  void write_embedded(const arrow::Array& texts, int64_t index) {
    const auto scalar = std::static_pointer_cast<arrow::BaseBinaryScalar>(texts.GetScalar(index).ValueOrDie());
    require<DataError>(nlohmann::json::accept(scalar->view()), "has the type JSON, but holds other text; mend it");
    json_ += scalar->view();
  }

  void write_list(const arrow::Array& items, int64_t first, int64_t count) {
    json_ += '[';
    for (int64_t i = first; i < first + count; ++i) {
      separate();
      write(items, i);
    }
    json_ += ']';
  }

  void write_struct(const arrow::StructArray& structs, int64_t index) {
    json_ += '{';
    for (int member = 0; member < structs.num_fields(); ++member) {
      const size_t before = json_.size();
      separate();
      append_quoted(json_, structs.struct_type()->field(member)->name());
      json_ += ':';
      if (!write(*structs.field(member), index)) json_.resize(before);
    }
    json_ += '}';
  }

  void write_map(const arrow::MapArray& maps, int64_t index) {
    json_ += '{';
    for (int64_t i = maps.value_offset(index); i < maps.value_offset(index + 1); ++i) {
      separate();
      std::string key;
      append_value(key, *maps.keys(), i, most_bytes_);
      if (key.starts_with('"')) {
        json_ += key;
      } else {
        append_quoted(json_, key);
      }
      json_ += ':';
      write(*maps.items(), i);
    }
    json_ += '}';
  }

  // A few bytes of a file can stand for any number of values, so the limit is checked before each.
  void separate() {
    if (std::ssize(json_) > most_bytes_) {
      fail<DataError>("makes the row longer than {}; split it", format_bytes(most_bytes_));
    }
    if (json_.back() != '[' && json_.back() != '{') json_ += ',';
  }

  std::string& json_;
  int64_t most_bytes_;
};

}  // namespace

void append_value(std::string& json, const arrow::Array& array, int64_t index, int64_t most_bytes) {
  ValueWriter(json, most_bytes).write(array, index);
}

}  // namespace braid
