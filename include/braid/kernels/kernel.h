#pragma once

#include <vector>

#include <braid/core/tensor.h>

namespace braid {

struct KernelArguments {
  std::vector<Tensor> tensors;
  std::vector<double> numbers;
};

/// Arithmetic of a program's own, for what no operator does. Operators::run() queues it like one of them, so it may
/// run long after that call. The functions therefore capture nothing, and get a copy of the arguments.
struct Kernel {
  const char* name = "kernel";  ///< A literal, for messages and traces.
  /// Computes on the calling thread. It may read and write the tensors.
  void (*cpu)(const KernelArguments& arguments) = nullptr;
  /// Launches the same on `stream`, a cudaStream_t. Without it, a GPU refuses the kernel by name.
  void (*cuda)(const KernelArguments& arguments, void* stream) = nullptr;
};

}  // namespace braid
