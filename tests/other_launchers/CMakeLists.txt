braid_test(other_launchers LABEL slow SOURCES manual_test.cpp other_launchers_test.cpp strangers_test.cpp
  USES comm LIBRARIES yaml-cpp)
add_dependencies(other_launchers_test braid braidrun)
