braid_test(models SOURCES shape_test.cpp USES models)
