find_package(GTest REQUIRED)

# braid_test(NAME SOURCES ... USES layer ... [LIBRARIES target ...] [LABEL label]) makes one GoogleTest program,
# NAME_test, and registers each of its tests with a deadline.
include(GoogleTest)
function(braid_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;USES;LIBRARIES")
  list(TRANSFORM arg_USES PREPEND braid_)
  if(NOT arg_LABEL)
    set(arg_LABEL cpu)
  endif()
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name}_test PRIVATE braid_test_support ${arg_USES} ${arg_LIBRARIES} GTest::gtest_main)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES PROPERTIES TIMEOUT 120 LABELS ${arg_LABEL})
endfunction()

# Tests spend their time in the library, and GoogleTest's macros take twice as long to compile when optimised.
add_compile_options(-O0)

foreach(folder support core kernels comm optim memory parallel config data checkpoint engine cli)
  add_subdirectory(${folder})
endforeach()
