#pragma once

#include "data/formats/input_file.h"
#include "data/token_stream.h"

namespace braid {

/// Whether a file that starts with `head` is one of llm.c's.
bool is_llmc(std::string_view head);

/// A file of token ids that is read in place: llm.c's, Megatron's, NumPy's, one without a header, or text, whose bytes
/// are the ids. It holds no descriptor between calls, so a corpus may have any number of files.
class TokenFile final : public TokenStream {
 public:
  /// Throws DataError for a length that the header or the index denies.
  TokenFile(const InputFile& input, int64_t vocab);

  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int32_t> ids) const override;
  void visit_documents(const DocumentVisitor& visit) const override;
  /// Throws what read() would for any of the first `count` tokens.
  void scan(int64_t count) const;

 private:
  void read_llmc_header(const File& file);
  void read_npy_header(const File& file);
  void take_as_headerless(TokenType type);
  std::vector<uint32_t> stored_ids(Range tokens) const;
  [[noreturn]] void refuse(int64_t token, uint32_t id, uint32_t largest) const;

  WatchedFile file_;
  InputFormat format_;
  int64_t vocab_;
  int64_t header_bytes_ = 0;
  IdType type_ = IdType::u8;
  int64_t size_;
  std::optional<int64_t> row_tokens_;  // where an array's rows are the documents
};

}  // namespace braid
