braid_test(core SOURCES core_test.cpp layering_test.cpp USES meta)
