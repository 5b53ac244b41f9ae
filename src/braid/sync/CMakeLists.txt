braid_layer(sync SOURCES averaging.cpp codecs.cpp compression.cpp flat_shards.cpp USES parallel)
