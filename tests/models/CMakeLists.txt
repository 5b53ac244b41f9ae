braid_test(models SOURCES rotary_test.cpp shape_test.cpp USES models cpu)
