braid_layer(core SOURCES arena.cpp background.cpp dtype.cpp file.cpp placement.cpp random.cpp tensor.cpp text.cpp)
