braid_test(launch SOURCES binding_test.cpp launch_test.cpp USES launch)
braid_test(long_save LABEL slow SOURCES long_save_test.cpp USES launch)

braid_test(other_launchers LABEL slow SOURCES manual_test.cpp other_launchers_test.cpp strangers_test.cpp
  USES comm LIBRARIES yaml-cpp)
add_dependencies(other_launchers_test braid braidrun)
