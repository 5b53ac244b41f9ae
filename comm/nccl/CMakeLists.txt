# It links against none of CUDA's libraries, so that the tests can give it emulated ones.
add_library(braid_nccl OBJECT call_log.cpp module.cpp session.cpp transport.cpp)
target_include_directories(braid_nccl SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${BRAID_NCCL_INCLUDE})
target_link_libraries(braid_nccl PUBLIC braid_world braid_fingerprint braid_gpu_variables fmt::fmt Threads::Threads)

add_library(braid_cuda MODULE)
target_link_libraries(braid_cuda PRIVATE
  braid_nccl braid_cuda_kernels braid_cuda_host braid_cuda_fused ${BRAID_NCCL_LIBRARY})
target_link_options(braid_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
add_dependencies(braid_gpu braid_cuda)

if(BRAID_TESTS)  # which are in tests/bin, and look in ../lib like any program
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
  file(CREATE_LINK ../../lib/libbraid_cuda.so ${PROJECT_BINARY_DIR}/tests/lib/libbraid_cuda.so SYMBOLIC)
endif()
