braid_test(gradcheck SOURCES gradient_check_test.cpp USES gradcheck test_training)
