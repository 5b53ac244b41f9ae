braid_layer(models
  SOURCES families/gpt2.cpp families/llama.cpp nn/block.cpp nn/head_norms.cpp nn/layers.cpp nn/rotary_table.cpp
  USES parallel
  LIBRARIES nlohmann_json::nlohmann_json)
