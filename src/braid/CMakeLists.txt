# Lowest first. A layer includes only from those before it, which tests/layering checks.
foreach(layer core kernels comm optim memory parallel config tokenizer models data checkpoint telemetry doctor engine plan cli)
  add_subdirectory(${layer})
endforeach()
