braid_layer(core
  SOURCES arena.cpp background.cpp checksum.cpp dtype.cpp file.cpp folders.cpp host.cpp json.cpp mapping.cpp placement.cpp
    random.cpp tensor.cpp text.cpp text_file.cpp
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::xxhash)
