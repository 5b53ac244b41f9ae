braid_layer(parallel
  SOURCES layer.cpp mesh.cpp partition.cpp
    pipeline/action.cpp pipeline/balance.cpp pipeline/executor.cpp pipeline/lowering.cpp pipeline/schedule.cpp
    pipeline/transfers.cpp
    tensor/embedding.cpp tensor/linear.cpp tensor/norm.cpp tensor/output_head.cpp
  USES memory)
