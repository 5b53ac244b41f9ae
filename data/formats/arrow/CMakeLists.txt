# A program and the module hand each other C++ objects, so they must agree on these files.
set(interface ${PROJECT_VERSION})
foreach(header ${CMAKE_CURRENT_LIST_DIR}/module.h ${CMAKE_CURRENT_LIST_DIR}/../row_reader.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(SHA256 ${header} hash)
  string(SHA256 interface "${interface}${hash}")
endforeach()
set_source_files_properties(../rows.cpp tables.cpp DIRECTORY . ${PROJECT_SOURCE_DIR}/data
  PROPERTIES COMPILE_DEFINITIONS BRAID_ARROW_INTERFACE="${interface}")
if(NOT BRAID_HAS_ARROW)
  return()
endif()

# The module lies in lib/braid with Arrow's libraries beside it, in a build as in an installed tree.
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/braid)
add_library(braid_arrow MODULE tables.cpp values.cpp)
target_link_libraries(braid_arrow PRIVATE braid_core braid_arrow_library fmt::fmt nlohmann_json::nlohmann_json)
target_link_options(braid_arrow PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(braid_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET hidden
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH OFF)
add_dependencies(braid_data braid_arrow)
file(MAKE_DIRECTORY ${folder})
foreach(library ${BRAID_ARROW_LIBRARIES})
  cmake_path(GET library FILENAME name)
  file(CREATE_LINK ${library} ${folder}/${name} SYMBOLIC)
endforeach()

if(BRAID_TESTS)  # which are in tests/bin, and look in ../lib like any program
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
  file(CREATE_LINK ../../lib/braid ${PROJECT_BINARY_DIR}/tests/lib/braid SYMBOLIC)
endif()
