#pragma once

#include <braid/parallel/pass.h>

namespace braid {

/// What one context rank needs of an activation: these columns, of these tokens of each sequence.
struct Selection {
  std::vector<Range> tokens;
  std::vector<Range> columns;
};

/// One all-to-all over the context group, for any number of activations. Each moves between two forms:
///
/// - by tokens, with all columns of this rank's part of each sequence, as layers have it;
/// - by selection, with what this rank selects, in order and without gaps.
///
/// All ranks make the same calls, with the selection of each. The tensors must stay as they are until finish().
class Trade {
 public:
  explicit Trade(const Pass& pass) : pass_(pass) {}

  /// The result is complete after finish().
  Buffer to_selection(Tensor by_tokens, std::span<const Selection> selections);
  /// Where ranks select the same values, `write` must add them, which it does in the order of the ranks.
  void to_tokens(Tensor by_tokens, Tensor selected, std::span<const Selection> selections, Write write);
  /// Later operators wait for the transfers.
  void finish();

 private:
  /// Rows that one rank has by tokens and another selects, in both forms.
  struct Rows {
    Range by_tokens;
    Range selected;
  };

  struct Copy {
    Tensor to;
    Tensor from;
    Write write;
  };

  std::vector<Rows> shared_rows(int holder, const Selection& selection) const;
  Tensor add_message(Transfer::Kind kind, int peer, DType dtype, Rows rows, std::span<const Range> columns);

  const Pass& pass_;
  std::vector<Transfer> transfers_;
  std::vector<Buffer> messages_;
  std::vector<Copy> unpacking_;
};

}  // namespace braid
