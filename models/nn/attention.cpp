#include "models/nn/attention.h"

#include <span>

#include "parallel/context/attention.h"

namespace braid {
namespace {

/// One call of the attention operator, and where its heads lie among this rank's.
struct PlacedRun {
  AttentionShape shape;
  Range fused;  // columns of the projection
  Range heads;

  Qkv qkv(Tensor projected) const { return Qkv::of_fused(projected.slice_columns(fused), shape); }
  Tensor mixed(Tensor all) const { return all.slice_columns(heads.scaled(shape.head_size)); }
  AttentionTensors tensors(Tensor projected, Tensor all_mixed, Tensor log_sum_exp) const {
    return {qkv(projected), mixed(all_mixed), log_sum_exp.slice_rows(heads.scaled(shape.batch))};
  }
};

/// Packs the queries or the keys of all runs into a matrix with a row for each head of each token, and replaces them
/// with what `change` makes of that.
template <class Change>
void change_heads(const Pass& pass, Tensor projected, std::span<const PlacedRun> runs, Tensor Qkv::* kind,
                  const Change& change) {
  const auto for_parts = [&](Tensor packed, const auto& copy) {
    Range place{};
    for (const PlacedRun& run : runs) {
      const Tensor part = run.qkv(projected).*kind;
      place = Range{0, part.count()}.shifted(place.end);
      copy(packed.slice(place).reshape(part.rows, part.columns), part);
    }
  };
  int64_t count = 0;
  for (const PlacedRun& run : runs) count += (run.qkv(projected).*kind).count();

  const int64_t head_size = runs.front().shape.head_size;
  const Buffer heads = pass.allocate(projected.dtype, count / head_size, head_size);
  for_parts(heads, [&](Tensor packed, Tensor part) { pass.operators().convert(packed, part, Write::assign); });
  for_parts(change(heads), [&](Tensor packed, Tensor part) { pass.operators().convert(part, packed, Write::assign); });
}

class SelfAttention final : public Sublayer, AttentionParts {
 public:
  explicit SelfAttention(AttentionParts parts) : AttentionParts(std::move(parts)) {}

  std::vector<Parameter*> parameters() override {
    std::vector<Parameter*> list = qkv.parameters();
    if (head_norms) {
      head_norms->queries.list_parameters(list);
      head_norms->keys.list_parameters(list);
    }
    output.list_parameters(list);
    return list;
  }
  // Attention itself is two products, each over the keys that a query sees.
  int64_t cost() const override { return qkv.linear.cost() + 2 * context + output.linear.cost(); }
  int64_t output_width() const override { return output.linear.outputs(); }
  void prepare(Device& device, Arena& arena) override {
    if (rotary) rotary->prepare(device, arena);
  }

  Buffer forward(const Pass& pass, Buffer x, Saved& saved) override {
    const std::vector<PlacedRun> placed = place_runs(pass);
    Buffer projected = qkv.forward(pass, x, saved);
    if (head_norms) {
      change_heads(pass, projected, placed, &Qkv::queries,
                   [&](const Buffer& heads) { return head_norms->queries.forward(pass, heads, saved); });
      change_heads(pass, projected, placed, &Qkv::keys,
                   [&](const Buffer& heads) { return head_norms->keys.forward(pass, heads, saved); });
    }
    for (const PlacedRun& run : placed) rotate(pass, run, projected, /*inverse=*/false);
    const Buffer mixed = pass.allocate_inner(output.linear.inputs());
    if (pass.context_group != nullptr) {
      ContextAttention(pass, runs, mask(pass).window).forward(mixed, std::move(projected), saved);
    } else {
      attend(pass, placed, mixed, projected, saved);
    }
    Buffer y = output.forward(pass, mixed, x, saved);
    saved.push(mixed);
    return y;
  }

  Buffer backward(const Pass& pass, Buffer dy, Saved& saved) override {
    const std::vector<PlacedRun> placed = place_runs(pass);
    const Buffer mixed = saved.pop();
    Buffer dmixed = output.backward(pass, dy, mixed, saved);
    const Buffer dprojected = pass.allocate_inner(placed.back().fused.end);
    if (pass.context_group != nullptr) {
      ContextAttention(pass, runs, mask(pass).window).backward(dprojected, std::move(dmixed), saved);
    } else {
      attend_backward(pass, placed, dprojected, dmixed, mixed, saved);
    }
    for (const PlacedRun& run : placed) rotate(pass, run, dprojected, /*inverse=*/true);
    if (head_norms) {
      change_heads(pass, dprojected, placed, &Qkv::keys,
                   [&](Tensor dheads) { return head_norms->keys.backward(pass, dheads, {}, saved); });
      change_heads(pass, dprojected, placed, &Qkv::queries,
                   [&](Tensor dheads) { return head_norms->queries.backward(pass, dheads, {}, saved); });
    }
    return qkv.backward(pass, dprojected, dy, saved);
  }

 private:
  void attend(const Pass& pass, std::span<const PlacedRun> placed, Tensor mixed, const Buffer& projected,
              Saved& saved) const {
    const Buffer log_sum_exp =
        pass.allocate(DType::f32, pass.batch.sequences * placed.back().heads.end, pass.batch.length);
    for (const PlacedRun& run : placed) {
      const AttentionTensors tensors = pass.cache
                                           ? AttentionTensors{extend_cache(pass, run, projected), run.mixed(mixed)}
                                           : run.tensors(projected, mixed, log_sum_exp);
      pass.operators().attention(tensors, run.shape, mask(pass));
    }
    saved.push(projected);
    saved.push(log_sum_exp);
  }

  void attend_backward(const Pass& pass, std::span<const PlacedRun> placed, Tensor dprojected, Tensor dmixed,
                       Tensor mixed, Saved& saved) const {
    const Buffer log_sum_exp = saved.pop();
    const Buffer projected = saved.pop();
    for (const PlacedRun& run : placed) {
      pass.operators().attention_gradient(run.qkv(dprojected), run.mixed(dmixed),
                                          run.tensors(projected, mixed, log_sum_exp), run.shape, mask(pass));
    }
  }

  std::vector<PlacedRun> place_runs(const Pass& pass) const {
    std::vector<PlacedRun> placed;
    PlacedRun last{};
    for (AttentionShape shape : runs) {
      shape.batch = pass.batch.sequences;
      shape.sequence = pass.batch.length;
      last = {.shape = shape,
              .fused = Range{0, shape.values().end}.shifted(last.fused.end),
              .heads = Range{0, shape.heads}.shifted(last.heads.end)};
      placed.push_back(last);
    }
    return placed;
  }

  // A window that holds all keys is none, which leaves a device its fastest kernel.
  AttentionMask mask(const Pass& pass) const {
    const int64_t keys = pass.cache ? pass.cache->length() : std::max(pass.batch.length, pass.batch.whole.length);
    return {.query_offset = pass.cache ? pass.cache->length() - pass.batch.length : 0,
            .positions = pass.batch.documents ? pass.batch.positions : Tensor{},
            .window = window < keys ? window : 0,
            .host_positions = pass.batch.host_positions};
  }

  void rotate(const Pass& pass, const PlacedRun& run, Tensor projected, bool inverse) const {
    if (!rotary) return;
    const Tensor queries_and_keys = projected.slice_columns(Range{0, run.shape.keys().end}.shifted(run.fused.begin));
    rotary->rotate(pass.operators(), queries_and_keys, pass.batch.positions, inverse);
  }

  /// Appends the new tokens' keys and values to the KV cache. Returns their queries, and all keys and values so far.
  Qkv extend_cache(const Pass& pass, const PlacedRun& run, Tensor projected) const {
    const int64_t width = run.shape.keys().size();
    const Tensor fresh = projected.slice_columns({run.fused.end - 2 * width, run.fused.end});
    const Tensor cache = pass.cache->rows({this, run.heads.begin}, fresh.dtype, fresh.columns);
    pass.operators().convert(cache.slice_rows({cache.rows - fresh.rows, cache.rows}), fresh, Write::assign);
    return {run.qkv(projected).queries, cache.slice_columns({0, width}), cache.slice_columns({width, 2 * width})};
  }
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(AttentionParts parts) {
  return std::make_unique<SelfAttention>(std::move(parts));
}

}  // namespace braid
