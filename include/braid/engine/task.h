#pragma once

#include <functional>
#include <memory>

#include <braid/data/dataset.h>
#include <braid/models/models.h>

namespace braid {

/// What a program brings in place of the configuration's model or data. All ranks give the same.
struct Task {
  /// Describes one tensor rank's part of the model, perhaps starting from make_model(). It is called several times,
  /// also for rehearsals that compute nothing, and returns new objects each time.
  std::function<Model(const ModelRecipe&)> model;

  /// In place of data.train and data.validation. The engine shuffles, and repeats the first without end.
  std::shared_ptr<const Dataset> train;
  std::shared_ptr<const Dataset> validation;

  int64_t feature_width = 0;  ///< Floats for each token, which are the first layer's input.
  int64_t label_width = 0;    ///< Floats for each token, for a Head to compare with.
};

}  // namespace braid
