braid_layer(meta SOURCES device.cpp operators.cpp USES core)
