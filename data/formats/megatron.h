#pragma once

#include <filesystem>

#include "data/token_stream.h"
#include "io/file.h"

namespace braid {

/// Megatron's PREFIX.idx, which tells the type of the ids in PREFIX.bin and where their documents end.
class MegatronIndex {
 public:
  static std::filesystem::path path_for(std::filesystem::path tokens) { return tokens.replace_extension(".idx"); }

  /// Opens the index beside `tokens`. Throws DataError unless its header fits the lengths of both files.
  explicit MegatronIndex(const std::filesystem::path& tokens);

  IdType id_type() const { return id_type_; }
  int64_t tokens() const { return tokens_; }
  /// In order. Throws DataError for an entry that points backwards or past the tokens.
  void visit_documents(const DocumentVisitor& visit) const;

  /// Creates an index of one sequence a document, from a file with each document's end as a 64-bit token offset.
  static void write(const std::filesystem::path& path, IdType type, const File& document_ends);

 private:
  [[noreturn]] void refuse(std::string_view fault) const;

  File file_;
  IdType id_type_;
  int64_t sequences_ = 0;
  int64_t boundaries_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace braid
