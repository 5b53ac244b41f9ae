braid_test(plan SOURCES simulator_test.cpp step_test.cpp USES plan test_training)
