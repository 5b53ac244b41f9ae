// An index is refused, or else all samples of its tokens can be read.

#include "tests/fuzz/samples.h"

void braid::fuzz::run(std::string_view input) {
  static const std::filesystem::path tokens = write_file("data.bin", std::string(16, '\0'));
  write_file("data.idx", input);
  read_samples(tokens);
}
