braid_layer(io
  SOURCES file.cpp folders.cpp json.cpp text_file.cpp
  USES core
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::utf8proc ZLIB::ZLIB)
# The CUDA module takes only files and folders from here, and so needs none of these libraries.
set_source_files_properties(json.cpp text_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
