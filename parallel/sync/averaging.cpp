#include "parallel/sync/averaging.h"

#include <bit>
#include <utility>

#include "parallel/gradient_sums.h"

namespace braid {
namespace {

// A channel runs its calls one after another, so rounds that are under way together take turns among several.
constexpr int64_t most_channels = 8;

// Notes ride in the fp32 sum, where each replica has a place of its own. Sixteen bits at a time survive that exactly.
constexpr int64_t words_a_number = 4;

void spell(double number, float* words) {
  for (int i = 0; i < words_a_number; ++i)
    words[i] = static_cast<float>(std::bit_cast<uint64_t>(number) >> 16 * i & 0xFFFF);
}

double number_of(const float* words) {
  uint64_t bits = 0;
  for (int i = 0; i < words_a_number; ++i) bits |= static_cast<uint64_t>(words[i]) << 16 * i;
  return std::bit_cast<double>(bits);
}

}  // namespace

Averaging::Averaging(const SyncConfig& config, const Stage& stage, Transport& transport, const Group& replicas,
                     int64_t note_size)
    : config_(config),
      stage_(stage),
      flat_(stage, /*with_copies=*/true),
      note_size_(note_size),
      replicas_(static_cast<int>(replicas.members.size())),
      base_(flat_.allocate(DType::f32)),
      velocity_(config.outer_momentum > 0 ? flat_.allocate(DType::f32) : Buffer{}) {
  const int64_t note_words = replicas_ * note_size * words_a_number;
  for (int64_t i = 0; i <= config.delay / config.period; ++i) {
    if (i < most_channels)
      channels_.emplace_back(stage.device, transport, Group{"averaging " + std::to_string(i), replicas.members, true});
    rounds_.push_back(
        {flat_.allocate(DType::f32), flat_.allocate(DType::f32, note_words), &channels_[i % most_channels]});
  }
  outgoing_ = stage.device.allocate_pinned(note_words * size_of(DType::f32));
  incoming_ = stage.device.allocate_pinned(note_words * size_of(DType::f32));
}

void Averaging::after_update(int64_t step, const std::function<std::vector<double>()>& note) {
  if (step % config_.period == 0) {
    close(round_ending(step));
    send(round_ending(step), note ? note() : std::vector<double>());
  }
  const int64_t due = step - config_.delay;
  if (due > 0 && due % config_.period == 0) {
    apply(round_ending(due));
    under_way_.pop_front();
    publish_masters(stage_.units);
  }
}

void Averaging::close(Round& round) {
  Operators& operators = stage_.device.operators();
  stage_.device.compute().copy(round.own, base_);
  with_masters(Loan::Use::read,
               [&](size_t unit, Tensor master) { operators.blend(round.own.slice(flat_.of(unit)), 1, master, -1); });
  for (const Round* earlier : under_way_) operators.blend(round.own, 1, earlier->own, -1);
}

void Averaging::send(Round& round, std::span<const double> note) {
  Stream& stream = stage_.device.compute();
  const Tensor notes = round.sum.slice({flat_.size(), round.sum.count()});
  stream.copy(round.sum.slice({0, flat_.size()}), round.own);
  stage_.device.operators().zero(notes);
  round.has_notes = !note.empty();
  if (round.has_notes) {
    auto* words = reinterpret_cast<float*>(outgoing_.get());
    for (size_t i = 0; i < note.size(); ++i) spell(note[i], words + i * words_a_number);
    stream.upload(notes.slice(split(notes.count(), replicas_, round.channel->rank())), words);
  }
  round.done = round.channel->all_reduce(round.sum);
  under_way_.push_back(&round);
}

void Averaging::apply(Round& round) {
  Operators& operators = stage_.device.operators();
  round.channel->await(std::exchange(round.done, nullptr));
  stage_.device.compute().download(incoming_.get(), round.sum.slice({flat_.size(), round.sum.count()}));
  has_notes_ = round.has_notes;

  // The order of a library's sum depends on the place in the shard, which differs between a weight's holders.
  const Tensor step = round.sum.slice({0, flat_.size()});
  for (const size_t unit : units_in_order(stage_)) hand_on_owners_values(stage_, unit, step.slice(flat_.of(unit)));
  operators.blend(step, 0, step, 1 / static_cast<float>(replicas_));
  if (!velocity_.empty()) {  // Nesterov's
    operators.blend(velocity_, static_cast<float>(config_.outer_momentum), step, 1);
    operators.blend(step, 1, velocity_, static_cast<float>(config_.outer_momentum));
  }
  const auto rate = static_cast<float>(config_.outer_lr);
  operators.blend(base_, 1, step, -rate);
  operators.blend(step, -rate, round.own, 1);
  with_masters(Loan::Use::modify,
               [&](size_t unit, Tensor master) { operators.blend(master, 1, step.slice(flat_.of(unit)), 1); });
}

Averaging::Notes Averaging::take_notes() {
  if (!std::exchange(has_notes_, false)) return {};
  const auto* words = reinterpret_cast<const float*>(incoming_.get());
  Notes notes(replicas_, std::vector<double>(note_size_));
  for (std::vector<double>& note : notes) {
    for (double& number : note) number = number_of(std::exchange(words, words + words_a_number));
  }
  return notes;
}

void Averaging::show_mean() {
  drain();
  Channel& channel = channels_.front();
  with_masters(Loan::Use::modify, [&](size_t unit, Tensor master) {
    with_shard(stage_.depot, stage_.units[unit].gradient().shard(), Loan::Use::overwrite,
               [&](Tensor own) { stage_.device.compute().copy(own, master); });
    if (!stage_.partition.units[unit].copy) channel.await(channel.all_reduce(master));
    hand_on_owners_values(stage_, unit, master);
    stage_.device.operators().blend(master, 0, master, 1 / static_cast<float>(replicas_));
  });
  publish_masters(stage_.units);
  stage_.device.compute().synchronize();
}

void Averaging::show_own() {
  with_masters(Loan::Use::overwrite, [&](size_t unit, Tensor master) {
    with_shard(stage_.depot, stage_.units[unit].gradient().shard(), Loan::Use::read,
               [&](Tensor own) { stage_.device.compute().copy(master, own); });
  });
  publish_masters(stage_.units);
  stage_.device.compute().synchronize();
}

void Averaging::restart(int64_t step) {
  drain();
  stage_.device.operators().zero(velocity_);
  for (const Round& round : rounds_) stage_.device.operators().zero(round.own);
  with_masters(Loan::Use::read,
               [&](size_t unit, Tensor master) { stage_.device.compute().copy(base_.slice(flat_.of(unit)), master); });
  resume(step);
}

// A checkpoint has only each replica's own rounds. Summing them again gives the same bits.
void Averaging::resume(int64_t step) {
  drain();
  under_way_.clear();
  for (int64_t end = round_up(std::max<int64_t>(1, step - config_.delay + 1), config_.period); end <= step;
       end += config_.period) {
    send(round_ending(end), {});
  }
}

void Averaging::drain() {
  for (Round* round : under_way_) round->channel->await(round->done);
  stage_.device.compute().synchronize();
}

void Averaging::list_state(ReplicaStates& all) const {
  all.names.emplace_back("weights");
  for (Unit& unit : stage_.units) all.states.push_back({"weights", &unit, unit.gradient().shard()});
  flat_.list(all, "base", base_, /*owners_only=*/false);
  if (!velocity_.empty()) flat_.list(all, "outer_velocity", velocity_, /*owners_only=*/false);
  for (size_t i = 0; config_.delay > 0 && i < rounds_.size(); ++i) {
    flat_.list(all, "round." + std::to_string(i), rounds_[i].own, /*owners_only=*/false);
  }
}

void Averaging::with_masters(Loan::Use use, const std::function<void(size_t unit, Tensor master)>& work) {
  for (const size_t unit : units_in_order(stage_)) {
    with_shard(stage_.depot, stage_.units[unit].master(), use, [&](Tensor master) { work(unit, master); });
  }
}

}  // namespace braid
