braid_test(world SOURCES environment_test.cpp handshake_test.cpp secret_test.cpp world_test.cpp USES launch)

# The suite knows no back end. A program links it with its own definition of back_ends().
add_library(braid_communicator_suite OBJECT communicator_failure_test.cpp communicator_test.cpp)
target_link_libraries(braid_communicator_suite PUBLIC braid_test_support braid_launch)

braid_test(ucx SOURCES ucx_back_ends.cpp ucx_test.cpp USES communicator_suite cpu)
braid_test(staged SOURCES staged_test.cpp USES communicator_suite cpu gpu)
braid_gpu_test(gpu_comm SOURCES gpu_comm_test.cpp USES communicator_suite gpu)

# Files for the loader to refuse. The last needs a library that it is given no path to.
add_library(braid_unrelated SHARED modules/library.cpp)
add_library(braid_foreign MODULE modules/module.cpp)
add_library(braid_incomplete MODULE modules/module.cpp)
target_link_libraries(braid_incomplete PRIVATE braid_unrelated)
target_link_options(braid_incomplete PRIVATE LINKER:--no-as-needed)
set_target_properties(braid_unrelated braid_foreign braid_incomplete PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} SKIP_BUILD_RPATH ON)

braid_test(loader SOURCES loader_test.cpp USES gpu LIBRARIES ${CMAKE_DL_LIBS})
add_dependencies(loader_test braid_foreign braid_incomplete)
target_compile_definitions(loader_test PRIVATE
  BUILT_MODULE="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libbraid_cuda.so" LIBRARY="$<TARGET_FILE:braid_unrelated>"
  FOREIGN_MODULE="$<TARGET_FILE:braid_foreign>" MODULE_WITHOUT_LIBRARY="$<TARGET_FILE:braid_incomplete>")
