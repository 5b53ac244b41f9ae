#pragma once

#include <deque>

#include "memory/zero/unit.h"
#include "tools/gradcheck/subject.h"

namespace braid::checking {

/// One way in which an engine may run a module on a micro-batch.
struct Trial {
  bool backward = true;
  int repeats = 1;                ///< Into the same gradients and loss.
  bool watches = false;           ///< Throws a Flaw if an argument or a weight has changed.
  bool overtaken = false;         ///< Another micro-batch goes forward before this one, and again before its backward.
  bool releases_weights = false;  ///< Between the passes, as ZeRO-3 does.
  bool defers = false;
  Recompute recompute = Recompute::none;
  float scale = 1;
  bool masks_all = false;
};

/// One tensor rank's part of the subject, on a device of its own. After an exception it can only be destroyed.
class Bench {
 public:
  /// `device` computes, in `capacity` bytes of `memory`. All references must outlive the bench.
  Bench(const Subject& subject, TensorSplit split, Device& device, Device& memory, int64_t capacity,
        Transport& transport);

  /// The results and gradients at `point`. Each is a term of the whole tensor, so that those of all ranks add up to it.
  Values run(const Trial& trial, const Values& point);
  int64_t needed_bytes() const { return arena_.usage().extent_bytes; }

 private:
  struct Upload {
    std::string name;
    Buffer buffer;  // empty unless it is watched, so that it can be freed
    std::vector<std::byte> bytes;
  };

  void run_layer(Layer& layer, const std::vector<double>& input);
  void run_head(Head& head, const std::vector<double>& input);
  Pass make_pass(const Example& example, const std::vector<double>& input);

  void write_weights(const Values& point);
  void bind_weights(bool bound);
  void bind_gradients(bool bound);
  void read_gradients();

  template <class T>
  Buffer upload(const char* name, const std::vector<T>& values, DType dtype, int64_t rows, int64_t columns);
  Buffer upload_rows(const char* name, const Pass& pass, const std::vector<double>& all, int64_t width, double padding);
  std::vector<double> download(Tensor tensor);
  void read_rows(const char* name, std::string_view method, const Pass& pass, const Tensor& own, int64_t width);
  void require_unchanged(std::string_view method);

  const Subject& subject_;
  TensorSplit split_;
  Device& device_;
  Arena arena_;
  ShardStore store_;
  Channel tensor_group_;
  Channel alone_;
  std::unique_ptr<UpdateRule> rule_;
  std::unique_ptr<Module> module_;
  std::deque<Unit> units_;  // one for each parameter

  // Of the current run.
  Trial trial_;
  std::deque<Upload> uploads_;
  std::vector<Buffer> batch_buffers_;
  Values results_;
};

}  // namespace braid::checking
