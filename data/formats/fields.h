#pragma once

#include <initializer_list>
#include <map>

#include "data/jinja/value.h"

namespace braid {

/// data.fields: the file's own names for some of Braid's fields.
class FieldNames {
 public:
  FieldNames() = default;
  /// Throws a ConfigError for a field that Braid does not have.
  explicit FieldNames(std::map<std::string, std::string> columns);

  const std::map<std::string, std::string>& columns() const { return columns_; }
  /// Whether a record's column has any meaning.
  bool reads(std::string_view column) const;

 private:
  std::map<std::string, std::string> columns_;
};

/// A bit for each entry of data.fields, in order, which is set if some record had that column.
using FieldsFound = std::uint64_t;

/// The fields of a record or of a message, under Braid's names. Null and an empty list count as absent, since tables
/// that were joined have them in each other's columns. Failures are DataErrors that name the owner and the field.
class Fields {
 public:
  /// `message` is its number from 1, unless this is the record.
  Fields(const jinja::Value& object, const FieldNames& names, FieldsFound& found,
         std::optional<std::size_t> message = {});

  const jinja::Dict& members() const { return members_; }
  const jinja::Value& operator[](std::string_view field) const;
  bool has(std::string_view field) const { return (*this)[field].is_set(); }
  /// An empty string is what a table has for an absent value.
  bool has_content(std::string_view field) const { return has(field) && !(*this)[field].is(""); }
  /// The first of some names for one field that has content, or else the first that is there, or else the first.
  std::string_view first_of(std::initializer_list<std::string_view> fields) const;
  /// Whether data.fields names a column for it, which the row has.
  bool is_chosen(std::string_view field) const;

  const std::string& text(std::string_view field) const;
  /// A list or an object, also from a string that spells one. Undefined without content.
  jinja::Value structure(std::string_view field) const;
  /// From a boolean, 0 or 1, or a string that spells one of those.
  std::optional<bool> flag(std::string_view field) const;
  /// The fields that it has, for a message.
  std::string describe() const;
  [[noreturn]] void refuse(std::string_view field, std::string_view reason) const;

 private:
  std::string owner() const;

  std::optional<std::size_t> message_;
  jinja::Dict members_;
  std::vector<std::string_view> chosen_;
};

/// What Fields::flag() takes.
std::optional<bool> flag_in(const jinja::Value& value);

}  // namespace braid
