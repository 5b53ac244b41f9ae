braid_gpu_test(gpu SOURCES training_test.cpp USES test_training LIBRARIES yaml-cpp)
add_dependencies(gpu_test braid)
