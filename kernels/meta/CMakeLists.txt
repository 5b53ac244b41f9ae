braid_layer(meta SOURCES attention_cost.cpp contract.cpp device.cpp operators.cpp USES core)
