braid_layer(io SOURCES file.cpp folders.cpp json.cpp text_file.cpp USES core LIBRARIES nlohmann_json::nlohmann_json)
