braid_layer(memory SOURCES flat_layout.cpp parameter.cpp unit.cpp USES channel optim)
