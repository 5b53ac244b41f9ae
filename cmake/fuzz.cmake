# With BRAID_FUZZ, all code is instrumented for libFuzzer, ASan and UBSan, and tests/fuzz takes the place of the tests.

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "BRAID_FUZZ needs Clang. scripts/fuzz installs and uses it.")
endif()
set(BRAID_CUDA OFF CACHE STRING "No parser needs the CUDA back end")
set(BRAID_ARROW OFF CACHE STRING "Arrow's parsers are not ours, and come without instrumentation")
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only")
add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=address,undefined)
