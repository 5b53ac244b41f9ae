braid_layer(scaling SOURCES fit.cpp forecast.cpp least_squares.cpp runs.cpp USES config models telemetry)
