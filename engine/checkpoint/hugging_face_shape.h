#pragma once

#include <braid/config/model_shape.h>
#include "io/json.h"

namespace braid {

/// The shape that a config.json describes, with Transformers' defaults for missing keys. Throws a DataError that names
/// any setting which Braid would compute differently.
ModelShape read_hugging_face_shape(const JsonField& root);

}  // namespace braid
