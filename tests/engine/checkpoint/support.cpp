#include "tests/engine/checkpoint/support.h"

#include <csignal>
#include <fstream>
#include <random>

#include <sys/resource.h>

#include "core/check.h"
#include "engine/checkpoint/history.h"
#include "tests/support/files.h"

namespace braid::test {

namespace fs = std::filesystem;

namespace {

/// While it lives, writes fail as on a full disk once a file has this size.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace

float marked_value(const std::string& state, const GlobalTensor& tensor, int64_t row, int64_t column) {
  const auto value = static_cast<float>((row * tensor.columns + column + 1000 * tensor.name.size()) % 16'000'057);
  return state == "weights" ? value : -value;
}

std::vector<float> marked_values(const std::string& state, const GlobalTensor& tensor, const Box& box) {
  std::vector<float> values(box.count());
  marked_entry(state, tensor, box).fetch({0, box.count()}, values);
  return values;
}

ShardEntry marked_entry(const std::string& state, const GlobalTensor& tensor, const Box& box) {
  const auto fetch = [=](Range run, std::span<float> values) {
    const int64_t width = box.columns.size();
    float* value = values.data();
    for (int64_t index = run.begin; index < run.end; ++index) {
      *value++ = marked_value(state, tensor, box.rows.begin + index / width, box.columns.begin + index % width);
    }
  };
  return {state, tensor.name, box, fetch};
}

CheckpointInfo small_info(int64_t step) {
  return {.step = step,
          .updates = step - 1,
          .samples = (int64_t{1} << 33) + 1,
          .shape = ModelShape{"llama", 4, 1, 2, 1, 6, 3, 5, 9, true, 500000.5, 1e-6},
          .tensors = {{.name = "model.embed_tokens.weight", .rows = 5, .columns = 4},
                      {.name = "model.turned.weight", .rows = 3, .columns = 5, .transposed = true},
                      {.name = "model.norm.weight", .rows = 2, .vector = true}},
          .config = "train:\n  steps: 7\n",
          .tokenizer = {.special_ids = {{"bos_token_id", {0}}, {"eos_token_id", {3, 4}}},
                        .files = {{"tokenizer.json", "{}\n"}}}};
}

fs::path write_marked_shards(const fs::path& run, const CheckpointInfo& info, int ranks,
                             const std::vector<std::string>& states) {
  fs::path draft = draft_folder(run, info.step, std::to_string(std::random_device()()));
  for (int rank = 0; rank < ranks - 1; ++rank) {
    std::vector<ShardEntry> entries;
    for (const GlobalTensor& tensor : info.tensors) {
      for (const int side : {0, 1}) {
        const Box half{{0, tensor.rows}, split(tensor.columns, 2, side)};
        for (const Box& box : boxes_of_run(half, split(half.count(), ranks - 1, rank))) {
          for (const std::string& state : states) entries.push_back(marked_entry(state, tensor, box));
        }
      }
    }
    write_shard(draft, rank, entries);
  }
  write_shard(draft, ranks - 1, {});
  return draft;
}

fs::path save_marked(const fs::path& run, const CheckpointInfo& info, int ranks) {
  return commit_checkpoint(write_marked_shards(run, info, ranks), info, ranks);
}

std::vector<GlobalTensor> tensors_of(const ModelShape& shape) {
  const bool gpt2 = shape.arch == "gpt2";
  const int64_t hidden = shape.hidden;
  std::vector<GlobalTensor> tensors;
  const auto linear = [&](const std::string& name, int64_t outputs, int64_t inputs) {
    tensors.push_back({.name = name + ".weight", .rows = outputs, .columns = inputs, .transposed = gpt2});
    if (gpt2) tensors.push_back({.name = name + ".bias", .rows = outputs, .vector = true});
  };
  const auto norm = [&](const std::string& name) {
    tensors.push_back({.name = name + ".weight", .rows = hidden, .vector = true});
    if (gpt2) tensors.push_back({.name = name + ".bias", .rows = hidden, .vector = true});
  };
  tensors.push_back({gpt2 ? "transformer.wte.weight" : "model.embed_tokens.weight", shape.vocab, hidden});
  if (gpt2) tensors.push_back({"transformer.wpe.weight", shape.positions, hidden});
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    const std::string block = (gpt2 ? "transformer.h." : "model.layers.") + std::to_string(layer) + ".";
    norm(block + (gpt2 ? "ln_1" : "input_layernorm"));
    norm(block + (gpt2 ? "ln_2" : "post_attention_layernorm"));
    linear(block + (gpt2 ? "attn.c_proj" : "self_attn.o_proj"), hidden, shape.heads * shape.head_size);
    linear(block + (gpt2 ? "mlp.c_fc" : "mlp.up_proj"), shape.ffn, hidden);
    linear(block + (gpt2 ? "mlp.c_proj" : "mlp.down_proj"), hidden, shape.ffn);
    if (gpt2) {
      linear(block + "attn.c_attn", 3 * hidden, hidden);
    } else {
      linear(block + "self_attn.q_proj", shape.heads * shape.head_size, hidden);
      linear(block + "self_attn.k_proj", shape.kv_heads * shape.head_size, hidden);
      linear(block + "self_attn.v_proj", shape.kv_heads * shape.head_size, hidden);
      linear(block + "mlp.gate_proj", shape.ffn, hidden);
    }
  }
  norm(gpt2 ? "transformer.ln_f" : "model.norm");
  if (!shape.tie_embeddings) tensors.push_back({"lm_head.weight", shape.vocab, hidden});
  return tensors;
}

void save_model(const StoredModel& model, const fs::path& run) {
  const CheckpointInfo info{
      .step = 1, .shape = model.shape(), .tensors = tensors_of(model.shape()), .tokenizer = model.read_tokenizer()};
  model.require_weights(info.tensors);
  const fs::path draft = draft_folder(run, info.step, "test");
  for (int rank = 0; rank < 3; ++rank) {
    std::vector<ShardEntry> entries;
    for (const GlobalTensor& tensor : info.tensors) {
      for (const Box& box : boxes_of_run(whole(tensor), split(tensor.count(), 3, rank))) {
        const auto fetch = [all = read_box(model, tensor, box)](Range part, std::span<float> values) {
          std::copy(all.begin() + part.begin, all.begin() + part.end, values.begin());
        };
        entries.push_back({"weights", tensor.name, box, fetch});
      }
    }
    write_shard(draft, rank, entries);
  }
  commit_checkpoint(draft, info, 3);
}

std::vector<float> read_box(const StoredModel& model, const GlobalTensor& tensor, const Box& box) {
  std::vector<float> values(box.count(), 0.5F);
  model.read(tensor, box, values);
  return values;
}

std::vector<Box> all_boxes(const GlobalTensor& tensor) {
  const auto ranges = [](int64_t count) {
    std::vector<Range> all;
    for (int64_t begin = 0; begin < count; ++begin) {
      for (int64_t end = begin + 1; end <= count; ++end) all.push_back({begin, end});
    }
    return all;
  };
  std::vector<Box> boxes;
  for (const Range rows : ranges(tensor.rows)) {
    for (const Range columns : ranges(tensor.columns)) boxes.push_back({rows, columns});
  }
  return boxes;
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

void edit_file(const fs::path& file, const std::string& from, const std::string& to) {
  std::string content = read_file(file);
  const size_t place = content.find(from);
  require(place != content.npos, "{} has no {}", file.string(), from);
  std::ofstream(file, std::ios::binary) << content.replace(place, from.size(), to);
}

std::function<void()> on_full_disk(std::function<void()> action) {
  return [action = std::move(action)] {
    const FileSizeLimit limit(100);
    action();
  };
}

}  // namespace braid::test
