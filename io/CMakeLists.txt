braid_layer(io
  SOURCES binary.cpp file.cpp folders.cpp json.cpp text_file.cpp unpacked_file.cpp
  USES core
  LIBRARIES nlohmann_json::nlohmann_json PkgConfig::utf8proc PkgConfig::zstd ZLIB::ZLIB ${CMAKE_DL_LIBS})
# The CUDA module takes only files and folders from here, and so needs none of these libraries.
set_source_files_properties(json.cpp text_file.cpp unpacked_file.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# An installation may name its libraries' folder otherwise than a build does.
set(libraries ../lib)
if(BRAID_INSTALL)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
set_source_files_properties(binary.cpp PROPERTIES COMPILE_DEFINITIONS BRAID_LIBRARIES_FROM_PROGRAMS="${libraries}")
