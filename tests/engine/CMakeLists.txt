braid_test(engine SOURCES combinations_test.cpp engine_test.cpp layouts_test.cpp parity_test.cpp USES test_training)
