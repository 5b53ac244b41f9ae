// A config.json is refused, or else an export's says the same.

#include "engine/checkpoint/hugging_face.h"
#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  HuggingFaceConfig config;
  try {
    config = read_hugging_face_config(write_file("config.json", input));
  } catch (const DataError&) {
    return;
  }
  const std::string written = format_hugging_face_config(config, DType::f32);
  const HuggingFaceConfig reread = read_hugging_face_config(write_file("config.json", written));
  require(reread.shape == config.shape && reread.special_ids == config.special_ids, "this differs:\n{}", written);
}
