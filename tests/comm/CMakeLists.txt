braid_test(world SOURCES launch_test.cpp world_test.cpp USES comm)

# The suite knows no back end. A program links it with its own definition of back_ends().
add_library(braid_communicator_suite OBJECT communicator_failure_test.cpp communicator_test.cpp)
target_link_libraries(braid_communicator_suite PUBLIC braid_test_support braid_comm)

braid_test(ucx SOURCES ucx_back_ends.cpp ucx_test.cpp USES communicator_suite cpu)
