# A program and the CUDA module hand each other C++ objects, so they must agree on these files and on the compiler.
set(shared_sources "")
foreach(pattern include/braid/core/*.h include/braid/kernels/*.h include/braid/comm/*.h include/braid/comm/gpu/gpu.h core/*.h
    kernels/*.h comm/*.h comm/world.cpp comm/store/* comm/gpu/module.h)
  file(GLOB found ${PROJECT_SOURCE_DIR}/${pattern})
  if(NOT found)
    message(FATAL_ERROR "The module's fingerprint names ${pattern}, which matches no file.")
  endif()
  list(APPEND shared_sources ${found})
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_sources})
set(fingerprint "${PROJECT_VERSION} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS}")
foreach(source ${shared_sources})
  file(SHA256 ${source} hash)
  string(SHA256 fingerprint "${fingerprint}${hash}")
endforeach()
braid_layer(fingerprint SOURCES fingerprint.cpp)
target_compile_definitions(braid_fingerprint PRIVATE BRAID_FINGERPRINT="${fingerprint}")

braid_layer(gpu_variables SOURCES variables.cpp)  # the CUDA module has a copy

braid_layer(gpu
  SOURCES gpu.cpp loader.cpp
  USES comm fingerprint gpu_variables
  LIBRARIES ${CMAKE_DL_LIBS})
