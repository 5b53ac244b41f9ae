braid_test(other_launchers LABEL slow SOURCES other_launchers_test.cpp LIBRARIES yaml-cpp)
add_dependencies(other_launchers_test braid)
