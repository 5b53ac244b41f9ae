# libbraid, which users link as braid::braid: the objects of all layers that exist by now, in one shared library.

get_property(layers GLOBAL PROPERTY BRAID_LAYERS)
add_library(braid_shared SHARED)
add_library(braid::braid ALIAS braid_shared)
foreach(layer ${layers})
  target_sources(braid_shared PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
target_link_libraries(braid_shared PRIVATE ${layers})  # for the libraries that they need
target_include_directories(braid_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(braid_shared INTERFACE cxx_std_20)

# Before 1.0, each minor version may change the ABI.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(braid_shared PROPERTIES OUTPUT_NAME braid EXPORT_NAME braid LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_options(braid_shared PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
