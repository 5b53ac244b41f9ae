// One batch of all kernels: nvcc spends most of a file's time on its headers, and CMake makes no batches of CUDA.

#include "braid/kernels/cuda/attention/decoding.cu"
#include "braid/kernels/cuda/attention/tile_kernels.cu"
#include "braid/kernels/cuda/kernels/activation.cu"
#include "braid/kernels/cuda/kernels/arrays.cu"
#include "braid/kernels/cuda/kernels/dropout.cu"
#include "braid/kernels/cuda/kernels/embedding.cu"
#include "braid/kernels/cuda/kernels/fixed_point.cu"
#include "braid/kernels/cuda/kernels/loss.cu"
#include "braid/kernels/cuda/kernels/norm.cu"
#include "braid/kernels/cuda/kernels/rotate.cu"
#include "braid/kernels/cuda/kernels/update.cu"
