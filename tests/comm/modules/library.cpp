// A shared library that is no CUDA module.

int braid_unrelated() { return 1; }
