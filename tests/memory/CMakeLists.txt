braid_test(memory SOURCES flat_layout_test.cpp USES memory)
