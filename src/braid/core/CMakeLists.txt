braid_layer(core SOURCES arena.cpp background.cpp dtype.cpp file.cpp host.cpp placement.cpp random.cpp tensor.cpp text.cpp)
