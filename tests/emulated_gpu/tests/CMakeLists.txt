# Each of the emulator's rules is broken once, to show that it fires.
braid_emulate_kernels(kernel_test.cu)
braid_test(emulator SOURCES cublaslt_test.cpp kernel_test.cu nccl_test.cpp rig.cpp runtime_test.cpp USES emulator
  LABEL cuda-emulated)
target_compile_options(emulator_test PRIVATE -O0)
