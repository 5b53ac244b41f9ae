# Lowest first. A layer includes only from those before it, which tests/layering checks.
foreach(layer core kernels comm optim memory parallel config tokenizer sync models data checkpoint telemetry doctor
    scaling engine embed plan)
  add_subdirectory(${layer})
endforeach()
include(${PROJECT_SOURCE_DIR}/cmake/library.cmake)
add_subdirectory(cli)
