braid_test(cli SOURCES cli_test.cpp data_test.cpp stopping_test.cpp telemetry_test.cpp usage_test.cpp
  USES config LIBRARIES yaml-cpp)
add_dependencies(cli_test braid braidrun)

add_test(NAME cli.soak COMMAND ${PROJECT_SOURCE_DIR}/scripts/soak 6)
set_tests_properties(cli.soak PROPERTIES TIMEOUT ${BRAID_TEST_SECONDS} LABELS cpu ENVIRONMENT BRAID=$<TARGET_FILE:braid>)

braid_test(braidrun SOURCES braidrun_test.cpp nodes_test.cpp USES world)
add_dependencies(braidrun_test braid braidrun)

braid_test(cluster LABEL slow SOURCES cluster_test.cpp USES world LIBRARIES yaml-cpp)
add_dependencies(cluster_test braid braidrun)
