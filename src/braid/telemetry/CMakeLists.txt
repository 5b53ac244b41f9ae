braid_layer(telemetry SOURCES metrics.cpp run_folder.cpp run_lock.cpp USES core LIBRARIES nlohmann_json::nlohmann_json)
