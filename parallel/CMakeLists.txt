braid_layer(parallel
  SOURCES gradient_sums.cpp layer.cpp mesh.cpp partition.cpp pipeline/balance.cpp pipeline/executor.cpp
    pipeline/lowering.cpp pipeline/schedule.cpp pipeline/transfers.cpp sync/averaging.cpp sync/codecs.cpp
    sync/compression.cpp sync/flat_shards.cpp tensor/exchange.cpp
    tensor/heads.cpp tensor/linear.cpp tensor/norm.cpp tensor/objective.cpp tensor/vocabulary.cpp
  USES config memory)
