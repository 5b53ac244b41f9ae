#pragma once

#include <optional>
#include <string_view>

#include "data/token_stream.h"

namespace braid {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// What the header of a file from numpy.save() says of the token ids after it.
struct NpyHeader {
  /// Throws DataError unless the file holds exactly one array of integers, with one or two dimensions.
  static NpyHeader read(const File& file);

  int64_t bytes = 0;
  IdType type = IdType::u8;
  int64_t tokens = 0;
  std::optional<int64_t> row_tokens;  ///< Where there are two dimensions.
};

}  // namespace braid
