#include "models/nn/head_norms.h"

namespace braid {
namespace {

using Section = Range (AttentionShape::*)() const;

/// Packs one section of all runs into a matrix with a row for each head of each token, and replaces it with what
/// `change` makes of that.
template <class Change>
void change_heads(const Pass& pass, Tensor fused, std::span<const AttentionShape> runs, Section section,
                  const Change& change) {
  const int64_t head_size = runs.front().head_size;
  std::vector<Tensor> parts;
  int64_t first_column = 0;
  int64_t count = 0;
  for (const AttentionShape& run : runs) {
    parts.push_back(fused.slice_columns((run.*section)().shifted(first_column)));
    first_column += run.values().end;
    count += parts.back().count();
  }
  const auto for_parts = [&](Tensor packed, const auto& copy) {
    Range place{};
    for (const Tensor& part : parts) {
      place = Range{0, part.count()}.shifted(place.end);
      copy(packed.slice(place).reshape(part.rows, part.columns), part);
    }
  };

  const Buffer heads = pass.allocate(fused.dtype, count / head_size, head_size);
  for_parts(heads, [&](Tensor packed, Tensor part) { pass.operators().convert(packed, part, Write::assign); });
  for_parts(change(heads), [&](Tensor packed, Tensor part) { pass.operators().convert(part, packed, Write::assign); });
}

}  // namespace

void HeadNorms::list_parameters(std::vector<Parameter*>& list) {
  queries.list_parameters(list);
  keys.list_parameters(list);
}

void HeadNorms::forward(const Pass& pass, Tensor qkv, std::span<const AttentionShape> runs, Saved& saved) const {
  change_heads(pass, qkv, runs, &AttentionShape::queries,
               [&](const Buffer& x) { return queries.forward(pass, x, saved); });
  change_heads(pass, qkv, runs, &AttentionShape::keys, [&](const Buffer& x) { return keys.forward(pass, x, saved); });
}

void HeadNorms::backward(const Pass& pass, Tensor dqkv, std::span<const AttentionShape> runs, Saved& saved) {
  change_heads(pass, dqkv, runs, &AttentionShape::keys, [&](Tensor dy) { return keys.backward(pass, dy, {}, saved); });
  change_heads(pass, dqkv, runs, &AttentionShape::queries,
               [&](Tensor dy) { return queries.backward(pass, dy, {}, saved); });
}

}  // namespace braid
