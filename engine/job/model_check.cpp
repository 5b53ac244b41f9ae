#include "engine/job/model_check.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/check.h"

namespace braid {
namespace {

void check_modules(const Config& config, const Model& model) {
  require(model.head != nullptr, "the model has no head, which computes the loss");
  require(!model.layers.empty() && std::ranges::none_of(model.layers, std::logical_not()),
          "the model has no layers, or a null one");
  for (int index = 0; index < model.size(); ++index) {
    const Module& module = model.module(index);
    require(module.cost() >= 0, "module {} has a negative cost", index);
    require<ConfigError>(
        !config.parallel.sequence || config.parallel.tensor == 1 || module.allows_split_tokens(),
        "{} gives each tensor rank a share of the tokens, but module {} of the model needs them all, or "
        "does not override allows_split_tokens()",
        config.locate("parallel.sequence"), index);
  }
}

/// Whatever is updated and saved must be owned exactly once.
class Ownership {
 public:
  void add(const Model& model) {
    std::set<const Parameter*> seen;  // a tied one counts once
    for (int index = 0; index < model.size(); ++index) {
      std::set<const Parameter*> own;
      for (const Parameter* parameter : model.module(index).parameters()) {
        require(parameter && own.insert(parameter).second, "module {} lists a null parameter, or one twice", index);
        if (!seen.insert(parameter).second) continue;
        for (const Piece& piece : parameter->pieces()) add(piece);
      }
    }
  }

  void require_whole() const {
    require(!tensors_.empty(), "the model has no parameters");
    for (const auto& [name, owned] : tensors_) {
      int64_t count = 0;
      for (const Box& box : owned.boxes) count += box.count();
      require(count == owned.whole.count(), "the tensor ranks own {} of the {} values of {}", count,
              owned.whole.count(), name);
    }
  }

 private:
  struct Owned {
    Box whole;
    std::vector<Box> boxes;
  };

  void add(const Piece& piece) {
    const std::string& name = piece.tensor.name;
    require(!name.empty(), "a tensor of the model has no name");
    Owned& owned = tensors_.try_emplace(name, Owned{whole(piece.tensor)}).first->second;
    require(owned.whole == whole(piece.tensor), "two tensors of different shapes are both named {}", name);
    if (!piece.owner) return;
    require(
        std::ranges::all_of(owned.boxes, [&](const Box& box) { return box.intersect(piece.box).count() == 0; }),
        "{} is owned twice. Give each tensor a name of its own, and take one that is whole on all tensor ranks from "
        "TensorSplit::tokenwise().",
        name);
    owned.boxes.push_back(piece.box);
  }

  std::map<std::string, Owned> tensors_;
};

}  // namespace

void check_model(const Config& config, const std::function<Model(int tensor_rank)>& part_of) {
  Ownership ownership;
  int modules = 0;
  for (int rank = 0; rank < config.parallel.tensor; ++rank) {
    const Model part = part_of(rank);
    check_modules(config, part);
    if (rank == 0) modules = part.size();
    require(part.size() == modules, "the model has {} modules on tensor rank 0, but {} on rank {}", modules,
            part.size(), rank);
    ownership.add(part);
  }
  ownership.require_whole();
}

}  // namespace braid
