// A CUDA module from another build, which no caller's fingerprint matches.

extern "C" const void* braid_cuda_module(const char* /*fingerprint*/) { return nullptr; }
