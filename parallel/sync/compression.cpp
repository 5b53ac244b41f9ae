#include "parallel/sync/compression.h"

#include "parallel/gradient_sums.h"

namespace braid {

CompressedSum::CompressedSum(const Config& config, const Stage& stage, Transport& transport, Group replicas)
    : stage_(stage),
      replicas_(stage.device, transport,
                {"compressed", std::move(replicas.members),
                 /*collectives_only=*/config.sync.compression != Compression::int8}),
      flat_(stage, /*with_copies=*/false),
      codec_(make_codec(config, stage_, flat_, replicas_)),
      norms_(stage.arena.allocate(Category::buffers, DType::f64, 1, 2)) {}

Codec::Norms CompressedSum::complete_within_replica() {
  const Codec::Norms norms{norms_.slice({0, 1}), norms_.slice({1, 2})};
  stage_.device.operators().zero(norms_);
  complete_gradients(stage_, norms.own);
  if (!codec_->has_memory()) return {};
  Channel& replica = stage_.groups.replica;
  replica.await(replica.all_reduce(norms.own));
  stage_.device.compute().copy(norms.guard, norms.own);
  replicas_.await(replicas_.all_reduce(norms.guard));
  return norms;
}

void CompressedSum::complete(int64_t step, Tensor squares) {
  const Codec::Norms norms = complete_within_replica();
  const std::vector<size_t> order = units_in_order(stage_);
  for (const size_t index : order) {
    if (flat_.of(index).empty()) continue;
    Unit& unit = stage_.units[index];
    with_shard(stage_.depot, unit.gradient().shard(), Loan::Use::read, [&](Tensor gradient) {
      for (const auto& [range, decays, owner] : unit.layout().segments) {
        if (owner) codec_->put(range.shifted(flat_.of(index).begin), gradient.slice(range), norms);
      }
    });
  }
  if (flat_.size() > 0) codec_->exchange(step, norms);
  for (const size_t index : order) {
    Unit& unit = stage_.units[index];
    with_shard(stage_.depot, unit.gradient().shard(), Loan::Use::overwrite, [&](Tensor gradient) {
      if (!flat_.of(index).empty()) codec_->get(index, gradient);
      hand_on_owners_values(stage_, index, gradient);
      if (replicas_.rank() == 0) add_gradient_squares(stage_.device.operators(), squares, unit, gradient);
    });
  }
}

}  // namespace braid
