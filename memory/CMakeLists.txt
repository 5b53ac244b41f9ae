braid_layer(memory
  SOURCES parameter.cpp offload/depot.cpp offload/storage.cpp optim/batch_size.cpp optim/rate_schedule.cpp
    optim/update_rule.cpp zero/flat_layout.cpp zero/unit.cpp zero/unit_gradient.cpp
  USES channel io)
