#include "tools/gradcheck/bench.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "core/check.h"

namespace braid::checking {
namespace {

/// Calls `visit` with each of the parameter's elements in order: its piece, and its place in the global tensor.
template <class Visit>
void for_elements(const Parameter& parameter, Visit visit) {
  for (const Piece& piece : parameter.pieces()) {
    const auto& [rows, columns] = piece.box;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        visit(piece, row * piece.tensor.columns + column);
      }
    }
  }
}

template <class Stored, class T>
std::vector<std::byte> bytes_as(const std::vector<T>& values) {
  const std::vector<Stored> stored(values.begin(), values.end());
  const auto bytes = std::as_bytes(std::span(stored));
  return {bytes.begin(), bytes.end()};
}

void require_result(const char* name, std::string_view method, const Tensor& tensor, int64_t rows, int64_t columns) {
  if (tensor.dtype == DType::f32 && tensor.rows == rows && tensor.columns == columns && tensor.contiguous()) return;
  throw Flaw(name, fmt::format("{}() returned {} x {} {}, but must return {} x {} fp32, contiguous", method,
                               tensor.rows, tensor.columns, name_of(tensor.dtype), rows, columns));
}

}  // namespace

Bench::Bench(const Subject& subject, TensorSplit split, Device& device, Device& memory, int64_t capacity,
             Transport& transport)
    : subject_(subject),
      split_(split),
      device_(device),
      arena_(memory, capacity),
      store_(device, arena_, nullptr),
      tensor_group_(device, transport, {"tensor", split.size == 1 ? std::vector{0} : std::vector{0, 1}}),
      alone_(device, transport, {"data", {split.rank}}),
      rule_(make_rule({})),
      module_(subject.make(split)) {
  // As under ZeRO-3, weights and gradients are bound in fresh memory.
  const UnitContext context{device.operators(), arena_, store_, alone_, rule_.get(), {true, true, true}, DType::f32};
  for (Parameter* parameter : module_->parameters()) units_.emplace_back(context, std::vector{parameter}, false);
  module_->prepare(device, arena_);
}

Values Bench::run(const Trial& trial, const Values& point) {
  trial_ = trial;
  write_weights(point);
  const std::vector<double>& input = subject_.has_input_gradient() ? point.at(input_name) : subject_.example.input;
  if (subject_.is_head) {
    run_head(dynamic_cast<Head&>(*module_), input);
  } else {
    for (int i = 0; i < trial.repeats; ++i) run_layer(dynamic_cast<Layer&>(*module_), input);
  }
  if (trial.backward) read_gradients();
  device_.compute().synchronize();
  uploads_.clear();
  batch_buffers_.clear();
  return std::exchange(results_, {});
}

void Bench::run_layer(Layer& layer, const std::vector<double>& input) {
  const int64_t width = subject_.options.input_width;
  const auto forward_other = [&] {
    const Pass pass = make_pass(subject_.other, subject_.other.input);
    Saved dropped;
    layer.forward(pass, upload_rows(input_name, pass, subject_.other.input, width, 1), dropped);
  };
  Pass pass = make_pass(subject_.example, input);
  Saved saved;
  bind_weights(true);
  if (trial_.overtaken) forward_other();
  read_rows(output_name, "forward", pass, layer.forward(pass, upload_rows(input_name, pass, input, width, 1), saved),
            subject_.output_width);
  require_unchanged("forward");
  if (trial_.overtaken) forward_other();
  if (!trial_.backward) return bind_weights(false);

  if (trial_.releases_weights) bind_weights(false);
  if (trial_.releases_weights && layer.backward_reads_weights()) bind_weights(true);
  std::vector<WeightGradient> deferred;
  if (trial_.defers) pass.deferred = &deferred;
  if (!trial_.defers) bind_gradients(true);
  {
    const Buffer dx = layer.backward(
        pass, upload_rows(output_name, pass, subject_.example.output_gradient, subject_.output_width, 0), saved);
    if (subject_.has_input_gradient()) read_rows(input_name, "backward", pass, dx, width);
  }
  require_unchanged("backward");
  bind_weights(false);

  if (trial_.defers) {
    saved = {};
    pass.batch = make_pass(subject_.other, subject_.other.input).batch;  // an engine's Pass is gone by now
    bind_gradients(true);
    for (const WeightGradient& work : deferred) work(device_.operators());
  }
  bind_gradients(false);
}

void Bench::run_head(Head& head, const std::vector<double>& input) {
  const int64_t width = subject_.options.input_width;
  const auto fresh_total = [&] {
    Buffer total = arena_.allocate(Category::buffers, DType::f64, 1, 1);
    device_.operators().zero(total);
    return total;
  };
  const int64_t metric_count = std::ssize(head.metric_names());
  const Buffer metrics = metric_count > 0 ? arena_.allocate(Category::buffers, DType::f64, 1, metric_count) : Buffer{};
  if (metric_count > 0) device_.operators().zero(metrics);
  bind_weights(true);
  if (trial_.overtaken) {
    const Pass pass = make_pass(subject_.other, subject_.other.input);
    head.loss(pass, upload_rows(input_name, pass, subject_.other.input, width, 1), {fresh_total(), false, 1, metrics});
  }
  const Pass pass = make_pass(subject_.example, input);
  const Buffer total = fresh_total();
  for (int i = 0; i < trial_.repeats; ++i) {
    if (trial_.backward) bind_gradients(true);
    const Buffer dx = head.loss(pass, upload_rows(input_name, pass, input, width, 1),
                                {total, trial_.backward, trial_.scale, metrics});
    if (trial_.backward) read_rows(input_name, "loss", pass, dx, width);
    if (trial_.backward) bind_gradients(false);
  }
  require_unchanged("loss");
  results_[loss_name] = split_.rank == 0 ? download(total) : std::vector{0.0};

  if (trial_.backward) {
    const Range own = head.own_columns();
    require(!own.empty() && own.intersect({0, subject_.output_width}) == own,
            "own_columns() lie outside output_width()");
    const Buffer predictions = head.predict(pass, upload_rows(input_name, pass, input, width, 1));
    require_result(predictions_name, "predict", predictions, subject_.tokens(), own.size());
    require_unchanged("predict");
    const double share = own.size() == subject_.output_width ? 1.0 / split_.size : 1;
    std::vector<double>& all = results_[predictions_name] =
        std::vector<double>(subject_.tokens() * subject_.output_width);
    for (int64_t i = 0; const double value : download(predictions)) {
      all[i / own.size() * subject_.output_width + own.begin + i % own.size()] = share * value;
      ++i;
    }
  }
  bind_weights(false);
}

Pass Bench::make_pass(const Example& example, const std::vector<double>& input) {
  const GradientCheckOptions& options = subject_.options;
  const int64_t tokens = subject_.tokens();
  const auto add = [&](const char* name, const auto& values, DType dtype, int64_t rows, int64_t columns) -> Tensor {
    return batch_buffers_.emplace_back(upload(name, values, dtype, rows, columns));
  };
  const std::vector<int32_t> targets = trial_.masks_all ? std::vector<int32_t>(tokens, -1) : example.targets;
  const MicroBatch batch{
      .sequences = options.sequences,
      .length = options.length,
      .inputs = add("batch.inputs", example.ids, DType::i32, 1, tokens),
      .targets = add("batch.targets", targets, DType::i32, 1, tokens),
      .positions = add("batch.positions", example.positions, DType::i32, 1, tokens),
      .features = add("batch.features", input, DType::f32, tokens, options.first_layer ? options.input_width : 0),
      .labels = add("batch.labels", example.labels, DType::f32, tokens, options.label_width)};
  return {device_, arena_, tensor_group_, {DType::f32, trial_.recompute, split_.splits_tokens}, batch, 1};
}

void Bench::write_weights(const Values& point) {
  for (const Unit& unit : units_) {
    const Parameter& parameter = *unit.parameters().front();
    std::vector<double> values;
    for_elements(parameter, [&](const Piece& piece, int64_t index) {
      const auto found = point.find(piece.tensor.name);
      require(found != point.end() && std::ssize(found->second) == piece.tensor.count(),
              "{} is missing or has another shape on one rank", piece.tensor.name);
      values.push_back(found->second[index]);
    });
    uploads_.push_back({.bytes = bytes_as<float>(values)});
    device_.compute().upload(unit.master().values.slice({0, parameter.count()}), uploads_.back().bytes.data());
  }
}

// The first uploads are the weights', in the units' order.
void Bench::bind_weights(bool bound) {
  for (size_t i = 0; i < units_.size(); ++i) {
    if (!bound) {
      units_[i].release();
      continue;
    }
    units_[i].gather();
    units_[i].bind_weights();
    if (!trial_.watches) continue;
    const Parameter& parameter = *units_[i].parameters().front();
    uploads_[i].name = parameter.pieces().front().tensor.name;
    uploads_[i].buffer = {parameter.value(), nullptr};
  }
}

void Bench::bind_gradients(bool bound) {
  for (Unit& unit : units_) bound ? unit.gradient().bind() : unit.gradient().unbind();
}

void Bench::read_gradients() {
  for (Unit& unit : units_) {
    const Parameter& parameter = *unit.parameters().front();
    unit.gradient().reduce();
    unit.gradient().collect();
    unit.gradient().forget();
    const std::vector<double> values = download(unit.gradient().shard().values.slice({0, parameter.count()}));
    for_elements(parameter, [&, next = values.begin()](const Piece& piece, int64_t index) mutable {
      std::vector<double>& all = results_[piece.tensor.name];
      all.resize(piece.tensor.count());
      if (piece.owner || piece.holders == Holders::partial) all[index] += *next;
      ++next;
    });
  }
}

template <class T>
Buffer Bench::upload(const char* name, const std::vector<T>& values, DType dtype, int64_t rows, int64_t columns) {
  if (columns == 0) return {};
  Buffer buffer = arena_.allocate(Category::activations, dtype, rows, columns);
  uploads_.push_back({name, trial_.watches ? buffer : Buffer{},
                      dtype == DType::i32 ? bytes_as<int32_t>(values) : bytes_as<float>(values)});
  device_.compute().upload(buffer, uploads_.back().bytes.data());
  return buffer;
}

Buffer Bench::upload_rows(const char* name, const Pass& pass, const std::vector<double>& all, int64_t width,
                          double padding) {
  std::vector<double> own(pass.own_rows() * width, padding);
  const Range held =
      Range{0, pass.own_rows()}.shifted(pass.first_token()).intersect({0, subject_.tokens()}).scaled(width);
  if (!held.empty()) std::copy_n(all.begin() + held.begin, held.size(), own.begin());
  return upload(name, own, DType::f32, pass.own_rows(), width);
}

std::vector<double> Bench::download(Tensor tensor) {
  std::vector<double> wide(tensor.count());
  std::vector<float> narrow(tensor.count());
  device_.compute().download(tensor.dtype == DType::f64 ? static_cast<void*>(wide.data()) : narrow.data(), tensor);
  device_.compute().synchronize();
  if (tensor.dtype != DType::f64) wide.assign(narrow.begin(), narrow.end());
  return wide;
}

void Bench::read_rows(const char* name, std::string_view method, const Pass& pass, const Tensor& own, int64_t width) {
  require_result(name, method, own, pass.own_rows(), width);
  const double share = split_.splits_tokens ? 1 : 1.0 / split_.size;
  std::vector<double>& all = results_[name] = std::vector<double>(subject_.tokens() * width);
  for (size_t index = pass.first_token() * width; const double value : download(own)) {
    if (index < all.size()) {
      all[index++] = share * value;
    } else if (std::string_view(name) == input_name ? value != 0 : !std::isfinite(value)) {
      throw Flaw(name,
                 fmt::format("{}() returns {:g} for a row of padding, which must stay finite and have a gradient of 0",
                             method, value));
    }
  }
}

void Bench::require_unchanged(std::string_view method) {
  if (!trial_.watches || !device_.traits().host_addressable) return;
  device_.compute().synchronize();
  for (const auto& [name, buffer, bytes] : uploads_) {
    if (buffer.empty() || std::memcmp(buffer.data, bytes.data(), buffer.bytes()) == 0) continue;
    throw Flaw(name, fmt::format("{}() changes {}, which others still need", method,
                                 name == output_name ? "the gradient that it was given" : "it"));
  }
}

}  // namespace braid::checking
