braid_test(memory SOURCES depot_test.cpp flat_layout_test.cpp USES cpu memory)
