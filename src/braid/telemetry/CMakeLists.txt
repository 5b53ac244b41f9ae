braid_layer(telemetry SOURCES metrics.cpp run_folder.cpp USES core LIBRARIES nlohmann_json::nlohmann_json)
