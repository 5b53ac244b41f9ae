braid_test(telemetry SOURCES analysis_test.cpp event_log_test.cpp report_test.cpp timing_test.cpp
  USES report test_training)

if(BRAID_HAS_CUDA)
  add_library(braid_nvtx_listener MODULE nvtx_listener.cpp)
  target_include_directories(braid_nvtx_listener SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(braid_nvtx_listener PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)
  braid_gpu_test(gpu_telemetry SOURCES gpu_test.cpp USES test_training)
  add_dependencies(gpu_telemetry_test braid_nvtx_listener)
endif()

add_test(NAME telemetry.tensorboard COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tensorboard_check.py $<TARGET_FILE:braid>)
set_tests_properties(telemetry.tensorboard PROPERTIES TIMEOUT 300 LABELS slow)
