braid_test(parallel SOURCES layer_test.cpp mesh_test.cpp pipeline_test.cpp USES cpu models)
