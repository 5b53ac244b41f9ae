#include <braid/parallel/layer.h>

#include <set>

namespace braid {

std::vector<GlobalTensor> Model::tensors() const {
  std::vector<GlobalTensor> all;
  std::set<std::string> names;
  for (int index = 0; index < size(); ++index) {
    for (const Parameter* parameter : module(index).parameters()) {
      for (const Piece& piece : parameter->pieces()) {
        if (names.insert(piece.tensor.name).second) all.push_back(piece.tensor);
      }
    }
  }
  return all;
}

}  // namespace braid
