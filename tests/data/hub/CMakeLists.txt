add_library(braid_mock_hub STATIC mock_hub.cpp)
target_link_libraries(braid_mock_hub PUBLIC braid_test_support PRIVATE braid_config PkgConfig::crypto Threads::Threads)

braid_test(hub SOURCES client_test.cpp data_sets_test.cpp runs_test.cpp USES checkpoint mock_hub)
add_dependencies(hub_test braid braidrun)

braid_test(hub_python LABEL slow SOURCES python_test.cpp USES hub mock_hub)
