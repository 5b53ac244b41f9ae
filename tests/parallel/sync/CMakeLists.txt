braid_test(sync SOURCES bowl.cpp large_batch_test.cpp layouts_test.cpp reference_test.cpp USES plan test_training)
