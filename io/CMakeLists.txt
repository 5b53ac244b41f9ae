braid_layer(io
  SOURCES file.cpp folders.cpp json.cpp mapping.cpp text_file.cpp
  USES core
  LIBRARIES nlohmann_json::nlohmann_json)
