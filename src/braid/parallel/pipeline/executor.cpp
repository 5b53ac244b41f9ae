#include "braid/parallel/pipeline/executor.h"

#include <map>
#include <utility>

namespace braid {
namespace {

using Kind = Action::Kind;

/// A tensor that a transfer may still be using.
struct Parcel {
  Buffer buffer;
  Event done;
};

/// The activations or the gradients that are on their way between modules, on this rank or across stages.
class Flow {
 public:
  /// The module that takes the tensor in, and the micro-batch.
  using Address = std::pair<int, int>;

  explicit Flow(Channel& channel) : channel_(channel) {}

  void put(Address address, Buffer buffer) { waiting_[address] = {std::move(buffer), nullptr}; }

  /// Empty if nothing was put there, as for the first layer's input.
  Buffer take(Address address) {
    const auto node = waiting_.extract(address);
    if (!node) return {};
    channel_.await(node.mapped().done);
    return node.mapped().buffer;
  }

  void receive(Address address, int peer, const Buffer& buffer) {
    waiting_[address] = {buffer, channel_.transfer({Transfer::Kind::receive, peer, buffer})};
  }

  void send(Address address, int peer) {
    const Buffer buffer = take(address);
    sent_.push_back({buffer, channel_.transfer({Transfer::Kind::send, peer, buffer})});
    finish_sends(sends_in_flight);
  }

  void finish_sends(size_t keep) {
    for (; sent_.size() > keep; sent_.pop_front()) channel_.await(sent_.front().done);
  }

 private:
  // A buffer is freed only once computation has waited for its send. This much slack keeps that from stalling.
  static constexpr size_t sends_in_flight = 2;

  Channel& channel_;
  std::map<Address, Parcel> waiting_;
  std::deque<Parcel> sent_;
};

class Executor {
 public:
  Executor(const Stage& stage, std::span<const MicroBatch> batches, const LossRequest& loss)
      : stage_(stage),
        batches_(batches),
        loss_(loss),
        activations_(stage.groups.activations),
        gradients_(stage.groups.gradients) {}

  void run(const Program& program) {
    for (const Action& action : program) run(action);
    activations_.finish_sends(0);
    gradients_.finish_sends(0);
  }

 private:
  void run(const Action& action) {
    switch (action.kind) {
      case Kind::forward:
        return forward(action);
      case Kind::backward:
      case Kind::input_gradient:
        return backward(action);
      case Kind::weight_gradient:
        return weight_gradient(action);
      case Kind::loss:
        return loss(action);
      case Kind::send_activation:
        return activations_.send(entry(action), action.peer);
      case Kind::receive_activation:
        return activations_.receive(entry(action), action.peer, output_of(entry(action).first - 1, action));
      case Kind::send_gradient:
        return gradients_.send(exit(action), action.peer);
      case Kind::receive_gradient:
        return gradients_.receive(exit(action), action.peer, output_of(exit(action).first, action));
      case Kind::gather:
        return stage_.units[action.unit].gather();
      case Kind::release:
        return stage_.units[action.unit].release();
      case Kind::reduce:
        return stage_.units[action.unit].reduce();
      case Kind::collect:
        return stage_.units[action.unit].collect();
    }
  }

  void forward(const Action& action) {
    const Flow::Address here{action.module, action.micro_batch};
    lend(action.module, /*weights=*/true, /*gradient=*/false);
    Layer& layer = *stage_.model.layers[action.module];
    const Buffer input = activations_.take(here);
    Saved saved;
    activations_.put({action.module + 1, action.micro_batch}, layer.forward(pass(action), input, saved));
    if (!loss_.gradients) return;
    if (repeats_forward(layer)) {
      saved_[here].push(input);
    } else {
      saved_[here] = std::move(saved);
    }
  }

  // A layer whose backward pass gets no weights cannot, and has little to save anyway.
  bool repeats_forward(const Layer& layer) const {
    return stage_.recompute == Recompute::full && layer.backward_reads_weights();
  }

  void backward(const Action& action) {
    const Flow::Address here{action.module, action.micro_batch};
    Layer& layer = *stage_.model.layers[action.module];
    Pass backward_pass = pass(action);
    if (action.kind == Kind::input_gradient) backward_pass.deferred = &deferred_[here];
    lend(action.module, layer.backward_reads_weights(), /*gradient=*/backward_pass.deferred == nullptr);
    Saved& saved = saved_.at(here);
    if (repeats_forward(layer)) layer.forward(pass(action), saved.pop(), saved);
    pass_back(action, layer.backward(backward_pass, gradients_.take(here), saved));
    saved_.erase(here);
  }

  void weight_gradient(const Action& action) {
    const Flow::Address here{action.module, action.micro_batch};
    lend(action.module, /*weights=*/false, /*gradient=*/true);
    for (const WeightGradient& work : deferred_.at(here)) work(stage_.device.operators());
    deferred_.erase(here);
  }

  void loss(const Action& action) {
    lend(action.module, /*weights=*/true, loss_.gradients);
    pass_back(action,
              stage_.model.head->loss(pass(action), activations_.take({action.module, action.micro_batch}), loss_));
  }

  void pass_back(const Action& action, Buffer gradient) {
    if (action.module > 0 && loss_.gradients)
      gradients_.put({action.module - 1, action.micro_batch}, std::move(gradient));
  }

  void lend(int module, bool weights, bool gradient) {
    for (const int unit : stage_.partition.modules[module].units) {
      if (weights) stage_.units[unit].lend_weights();
      if (gradient) stage_.units[unit].lend_gradient();
    }
  }

  Pass pass(const Action& action) const {
    return {stage_.device,   stage_.arena, stage_.groups.tensor, stage_.dtype, batches_[action.micro_batch],
            stage_.recompute};
  }
  Buffer output_of(int layer, const Action& action) const {
    return pass(action).allocate(stage_.model.layers[layer]->output_width());
  }
  /// The first and the last module of the action's chunk.
  Flow::Address entry(const Action& action) const {
    return {static_cast<int>(stage_.partition.chunks[action.chunk].begin), action.micro_batch};
  }
  Flow::Address exit(const Action& action) const {
    return {static_cast<int>(stage_.partition.chunks[action.chunk].end) - 1, action.micro_batch};
  }

  const Stage& stage_;
  std::span<const MicroBatch> batches_;
  const LossRequest& loss_;
  Flow activations_;
  Flow gradients_;
  std::map<Flow::Address, Saved> saved_;
  std::map<Flow::Address, std::vector<WeightGradient>> deferred_;
};

}  // namespace

void execute(const Program& program, const Stage& stage, std::span<const MicroBatch> batches, const LossRequest& loss) {
  Executor(stage, batches, loss).run(program);
}

}  // namespace braid
