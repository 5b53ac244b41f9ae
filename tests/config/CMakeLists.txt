braid_test(config SOURCES load_test.cpp model_shape_test.cpp validate_test.cpp USES config)
