// A NumPy array is refused, or else all its samples can be read.

#include "tests/fuzz/samples.h"

void braid::fuzz::run(std::string_view input) { read_samples(write_file("data.npy", input)); }
