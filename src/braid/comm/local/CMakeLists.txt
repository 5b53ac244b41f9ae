braid_layer(channel SOURCES ../channel.cpp meta.cpp preconnected.cpp solo.cpp USES core)
