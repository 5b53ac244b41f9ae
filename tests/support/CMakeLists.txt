add_library(braid_test_support STATIC eventually.cpp files.cpp)
target_compile_definitions(braid_test_support PRIVATE
  BRAID_SOURCE_DIR="${PROJECT_SOURCE_DIR}" BRAID_TEST_SECONDS=${BRAID_TEST_SECONDS})
target_link_libraries(braid_test_support PUBLIC braid_io fmt::fmt GTest::gtest)

add_library(braid_test_training STATIC draws.cpp own_model.cpp training.cpp)
target_link_libraries(braid_test_training PUBLIC braid_test_support braid_engine braid_launch PRIVATE yaml-cpp)
