#include "models/nn/feed_forward.h"

namespace braid {
namespace {

class FeedForward final : public Sublayer, FeedForwardParts {
 public:
  explicit FeedForward(FeedForwardParts parts) : FeedForwardParts(std::move(parts)) {}

  std::vector<Parameter*> parameters() override {
    std::vector<Parameter*> list = up.parameters();
    down.list_parameters(list);
    return list;
  }
  int64_t cost() const override { return up.linear.cost() + down.linear.cost(); }
  int64_t output_width() const override { return down.linear.outputs(); }

  Buffer forward(const Pass& pass, Buffer x, Saved& saved) override {
    const Buffer raised = up.forward(pass, x, saved);
    const Buffer activated = activate(pass, raised);
    Buffer y = down.forward(pass, activated, x, saved);
    saved.push(raised);
    saved.push(pass.unless_recomputed(activated));
    return y;
  }

  Buffer backward(const Pass& pass, Buffer dy, Saved& saved) override {
    Buffer activated = saved.pop();
    const Buffer raised = saved.pop();
    if (activated.empty()) activated = activate(pass, raised);
    const Buffer dactivated = down.backward(pass, dy, activated, saved);
    activated = {};
    const Buffer draised = pass.allocate_inner(raised.columns);
    if (activation == Activation::swiglu) {
      pass.operators().swiglu_gradient(draised, dactivated, raised);
    } else if (activation == Activation::geglu) {
      pass.operators().geglu_gradient(draised, dactivated, raised);
    } else {
      pass.operators().gelu_gradient(draised, dactivated, raised);
    }
    return up.backward(pass, draised, dy, saved);
  }

 private:
  Buffer activate(const Pass& pass, Tensor raised) const {
    Buffer activated = pass.allocate_inner(down.linear.inputs());
    if (activation == Activation::swiglu) {
      pass.operators().swiglu(activated, raised);
    } else if (activation == Activation::geglu) {
      pass.operators().geglu(activated, raised);
    } else {
      pass.operators().gelu(activated, raised);
    }
    return activated;
  }
};

}  // namespace

std::unique_ptr<Sublayer> make_sublayer(FeedForwardParts parts) {
  return std::make_unique<FeedForward>(std::move(parts));
}

}  // namespace braid
