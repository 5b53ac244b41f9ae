braid_test(scaling SOURCES command_test.cpp fit_test.cpp USES scaling)
add_dependencies(scaling_test braid)
