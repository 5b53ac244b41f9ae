braid_test(data SOURCES files_test.cpp samples_test.cpp USES data)
