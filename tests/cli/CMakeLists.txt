braid_test(cli SOURCES cli_test.cpp USES config LIBRARIES yaml-cpp)
add_dependencies(cli_test braid braidrun)
