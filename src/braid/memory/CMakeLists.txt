braid_layer(memory SOURCES depot.cpp flat_layout.cpp parameter.cpp storage.cpp unit.cpp unit_gradient.cpp
  USES channel optim)
