braid_test(config SOURCES load_test.cpp validate_test.cpp USES config)
