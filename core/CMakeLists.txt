braid_layer(core
  SOURCES arena.cpp background.cpp checksum.cpp host.cpp progress.cpp random.cpp tensor.cpp text.cpp
  LIBRARIES PkgConfig::xxhash)
