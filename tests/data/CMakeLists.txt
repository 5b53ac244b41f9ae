braid_test(data
  SOURCES cache_test.cpp changes_test.cpp files_test.cpp megatron_test.cpp packing_test.cpp samples_test.cpp
    sources_test.cpp targets_test.cpp text_test.cpp
  USES data
  LIBRARIES ZLIB::ZLIB)
