braid_test(data
  SOURCES cache_test.cpp changes_test.cpp files_test.cpp megatron_test.cpp packing_test.cpp rows_test.cpp
    samples_test.cpp sources_test.cpp targets_test.cpp text_test.cpp
  USES data
  LIBRARIES PkgConfig::zstd ZLIB::ZLIB)

if(BRAID_HAS_ARROW)
  braid_test(arrow SOURCES arrow_test.cpp USES data LIBRARIES braid_arrow_library)
  add_test(NAME data.datasets COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/datasets_check.py $<TARGET_FILE:braid>)
  set_tests_properties(data.datasets PROPERTIES TIMEOUT 300 LABELS slow)
endif()
