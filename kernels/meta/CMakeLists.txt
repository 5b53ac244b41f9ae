braid_layer(meta SOURCES contract.cpp device.cpp operators.cpp USES core)
