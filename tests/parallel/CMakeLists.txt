braid_test(parallel SOURCES heads_test.cpp layer_test.cpp mesh_test.cpp pipeline_test.cpp USES cpu models)
