# Settings that all of Braid's targets share. They hold in this folder and below, so a parent project keeps its own.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(BRAID_CCACHE ccache)
  if(BRAID_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${BRAID_CCACHE})
  endif()
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(PREPEND CMAKE_CXX_FLAGS "-O2 -DNDEBUG ")  # a parent that chose nothing would get kernels too slow to use
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Most of a file's time goes into the standard headers, so files are compiled in batches. Names in anonymous namespaces
# must therefore differ within a target.
option(BRAID_UNITY "Compile several files at once" ON)
set(CMAKE_UNITY_BUILD ${BRAID_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

# Designated initialisers leave optional arguments out on purpose, hence the one exception.
set(BRAID_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
if(BRAID_WERROR)
  list(APPEND BRAID_WARNINGS -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${BRAID_WARNINGS};-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")

# braid_layer(NAME SOURCES ... [USES layer ...] [LIBRARIES target ...]) makes the static library braid_NAME.
function(braid_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LIBRARIES")
  list(TRANSFORM arg_USES PREPEND braid_)
  add_library(braid_${name} STATIC ${arg_SOURCES})
  set_property(GLOBAL APPEND PROPERTY BRAID_LAYERS braid_${name})
  target_include_directories(braid_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_compile_features(braid_${name} PUBLIC cxx_std_20)
  target_link_libraries(braid_${name} PUBLIC ${arg_USES} PRIVATE fmt::fmt ${arg_LIBRARIES})
endfunction()
