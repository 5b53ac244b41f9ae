braid_test(memory SOURCES shard_store_test.cpp flat_layout_test.cpp USES cpu memory)
