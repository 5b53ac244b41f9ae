# A user's project. It takes Braid from the repository that FETCH_FROM names, or else from an installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(FETCH_FROM)
  include(FetchContent)
  FetchContent_Declare(braid GIT_REPOSITORY ${FETCH_FROM} GIT_TAG main)
  FetchContent_MakeAvailable(braid)
else()
  find_package(braid 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE braid::braid)

enable_testing()
add_test(NAME four_ranks COMMAND braid::braidrun --nproc-per-node 4 $<TARGET_FILE:consumer> ${PROJECT_SOURCE_DIR}/run.yaml)
