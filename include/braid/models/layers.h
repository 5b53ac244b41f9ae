#pragma once

#include <braid/models/models.h>

namespace braid {

// Layers to build a program's own model from. Each treats every token alone, and works in every layout. Their tensors'
// names start with `name`.

/// x weightᵀ + bias, whole on every tensor rank. Weights start with a deviation of 1 / sqrt(inputs).
std::unique_ptr<Layer> make_dense(const ModelRecipe& recipe, const std::string& name, int64_t inputs, int64_t outputs);

/// x + down(gelu(up(layer_norm(x)))), with its channels split over the tensor group.
std::unique_ptr<Layer> make_feed_forward(const ModelRecipe& recipe, const std::string& name, int64_t width,
                                         int64_t channels);

/// A layer norm, a projection that is split by classes, and the cross-entropy with each token's target.
std::unique_ptr<Head> make_classifier(const ModelRecipe& recipe, const std::string& name, int64_t width,
                                      int64_t classes);

}  // namespace braid
