cmake_minimum_required(VERSION 3.25)
project(braid VERSION 0.1.0 LANGUAGES CXX)

option(BRAID_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BRAID_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/targets.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

add_subdirectory(src/braid)
if(BRAID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
