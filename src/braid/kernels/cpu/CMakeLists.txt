braid_layer(cpu_streams SOURCES scheduler.cpp stream.cpp USES core LIBRARIES Threads::Threads)
