braid_layer(models SOURCES block.cpp gpt2.cpp head_norms.cpp layers.cpp llama.cpp rotary_table.cpp USES parallel)
