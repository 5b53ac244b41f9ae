#pragma once

#include <memory>
#include <vector>

#include <braid/core/random.h>
#include "data/stored_ids.h"

namespace braid {

/// Token ids that can be read at any position, from any thread.
class TokenStream {
 public:
  virtual ~TokenStream() = default;

  virtual int64_t size() const = 0;
  /// The ids from position `first` onward. All are within the vocabulary, or it throws DataError.
  virtual void read(int64_t first, std::span<int32_t> ids) const = 0;
  /// Replaces those of the ids from `first` onward that belong to a prompt by masked_target.
  virtual void mask_prompts(int64_t /*first*/, std::span<int32_t> /*ids*/) const {}
  /// How many of these tokens belong to no prompt.
  virtual int64_t count_targets(Range tokens) const { return tokens.size(); }
  /// All documents, in order. Throws DataError if the format does not mark them.
  virtual void visit_documents(const DocumentVisitor& visit) const = 0;
};

/// Streams one after another, with nothing between them.
class JoinedStream final : public TokenStream {
 public:
  void add(std::unique_ptr<TokenStream> part);

  int64_t size() const override { return starts_.back(); }
  void read(int64_t first, std::span<int32_t> ids) const override;
  void mask_prompts(int64_t first, std::span<int32_t> ids) const override;
  int64_t count_targets(Range tokens) const override;
  void visit_documents(const DocumentVisitor& visit) const override;

 private:
  template <class Use>
  void for_each_part(Range tokens, const Use& use) const;

  std::vector<std::unique_ptr<TokenStream>> parts_;
  std::vector<int64_t> starts_{0};  // of each part, and then the end
};

/// Uniformly random ids, each a function of its position.
class SyntheticStream final : public TokenStream {
 public:
  SyntheticStream(RandomSequence random, int64_t size, int64_t vocab) : random_(random), size_(size), vocab_(vocab) {}

  int64_t size() const override { return size_; }
  void read(int64_t first, std::span<int32_t> ids) const override;
  void visit_documents(const DocumentVisitor& visit) const override { visit({0, size_}); }

 private:
  RandomSequence random_;
  int64_t size_;
  int64_t vocab_;
};

}  // namespace braid
