braid_layer(core
  SOURCES arena.cpp background.cpp checksum.cpp dtype.cpp host.cpp placement.cpp random.cpp tensor.cpp text.cpp
  LIBRARIES PkgConfig::xxhash)
