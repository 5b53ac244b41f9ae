braid_layer(channel SOURCES ../channel.cpp meta.cpp solo.cpp USES core)
