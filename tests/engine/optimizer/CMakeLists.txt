add_library(braid_test_optimizer OBJECT optimizer_rig.cpp)
target_link_libraries(braid_test_optimizer PUBLIC braid_test_support braid_launch braid_optimizer)

braid_test(embed SOURCES contract_test.cpp guest_test.cpp optimizer_test.cpp
  USES test_optimizer test_training LIBRARIES OpenMP::OpenMP_CXX)
braid_gpu_test(embed_gpu SOURCES gpu_optimizer_test.cpp USES test_optimizer)
