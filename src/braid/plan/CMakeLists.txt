braid_layer(plan SOURCES simulator.cpp timeline.cpp tracing.cpp USES engine)
