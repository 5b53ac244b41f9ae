braid_layer(embed
  SOURCES gradient_check.cpp grid.cpp inventory.cpp optimizer_shards.cpp sharded_optimizer.cpp
    check/bench.cpp check/comparison.cpp check/replay.cpp check/subject.cpp
  USES engine)
